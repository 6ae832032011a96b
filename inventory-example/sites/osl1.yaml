# yaml-language-server: $schema=../../schemas/layer.json
# Bare metal, looked after by Seam.
backend: seam
seam: {mode: import, role: tenant}
vars:
  ntp: ntp.osl1.example
backups:
  s3: {bucket: osl1-backups}
  etcd: {every: 6h}
