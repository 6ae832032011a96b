use std::net::TcpListener;

use super::{Background, Repo, eventually, tool};

/// A real S3 server, SeaweedFS, with the bucket `backups`. It checks signatures.
pub struct S3 {
    pub endpoint: String,
    filer: String,
    _process: Background,
}

impl S3 {
    pub fn start(repo: &Repo) -> Self {
        let listeners = [(); 8].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let ports = listeners.map(|listener| listener.local_addr().unwrap().port());
        let folder = repo.scratch("s3");
        std::fs::create_dir(&folder).unwrap();
        let mut weed = tool("weed", repo);
        weed.args([
            "server",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-s3",
            "-s3.port.iceberg=0",
            "-master.telemetry=false",
            "-master.volumeSizeLimitMB=512",
        ]);
        weed.args(["-master.raftHashicorp", "-volume.minFreeSpace=0"])
            .arg(format!("-dir={}", folder.display()))
            .current_dir(&folder);
        for (index, part) in ["master", "volume", "filer", "s3"].iter().enumerate() {
            weed.arg(format!("-{part}.port={}", ports[index])).arg(format!("-{part}.port.grpc={}", ports[index + 4]));
        }
        let process = Background::spawn(weed.env("AWS_ACCESS_KEY_ID", "id").env("AWS_SECRET_ACCESS_KEY", "s3-key"));
        let s3 = Self {
            endpoint: format!("http://127.0.0.1:{}", ports[3]),
            filer: format!("http://127.0.0.1:{}/buckets/backups", ports[2]),
            _process: process,
        };
        let made = || {
            client()
                .put(format!("{}/ready", s3.filer))
                .body(vec![0; 4096])
                .send()
                .is_ok_and(|answer| answer.status().is_success())
        };
        eventually("SeaweedFS serves", || made() && client().get(&s3.endpoint).send().is_ok());
        s3
    }

    pub fn get(&self, key: &str) -> Option<Vec<u8>> {
        let answer = client().get(format!("{}/{key}", self.filer)).send().unwrap();
        answer.status().is_success().then(|| answer.bytes().unwrap().into())
    }
}

fn client() -> reqwest::blocking::Client {
    reqwest::blocking::Client::builder().no_proxy().build().unwrap()
}
