backend: seam
seam: {mode: import, role: tenant}
backups: {s3: {bucket: b}, etcd: {every: 6h}, machineConfigs: {every: 1d}}
maintenance: {windows: {weekly: {start: "0 2 * * SAT", duration: 4h}}}
