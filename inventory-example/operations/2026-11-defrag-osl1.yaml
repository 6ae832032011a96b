# yaml-language-server: $schema=../../schemas/operation.json
id: 2026-11-defrag-osl1
steps:
  - action: etcd-backup
  - action: etcd-defrag
select: {site: osl1}
expires: 2026-11-30T00:00:00Z
