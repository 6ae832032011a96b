# On a tag like v0.1.0: tests, an image in the repository's own registry, and a draft release with the chart.
name: release
on:
  push:
    tags: ["v*"]
permissions: {}
jobs:
  test:
    runs-on: ubuntu-24.04
    permissions: {contents: read}
    steps:
      - uses: actions/checkout@v4
      - run: make lint test
  publish:
    needs: test
    runs-on: ubuntu-24.04
    permissions: {contents: write, packages: write}
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        run: |
          grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          grep -qxF "appVersion: ${GITHUB_REF_NAME#v}" deploy/chart/Chart.yaml
      - name: Build and push the image
        run: |
          registry="${{ vars.IMAGE_REGISTRY }}"
          : "${registry:?set the repository variable IMAGE_REGISTRY}"
          image="$registry/${GITHUB_REPOSITORY,,}"
          echo "$GH_TOKEN" | docker login "$registry" --username "$GITHUB_ACTOR" --password-stdin
          docker build --tag "$image:${GITHUB_REF_NAME#v}" .
          docker push "$image:${GITHUB_REF_NAME#v}"
          docker cp "$(docker create "$image:${GITHUB_REF_NAME#v}"):/usr/local/bin/varve" varve-linux-amd64
          sed -i "s|repository: varve$|repository: $image|" deploy/chart/values.yaml
      - name: Draft the release
        run: |
          helm package deploy/chart
          tools/manifests > varve.yaml
          cp deploy/crds.yaml .
          sha256sum varve-* varve.yaml crds.yaml > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --generate-notes varve-* varve.yaml crds.yaml SHA256SUMS
