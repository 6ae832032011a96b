use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use super::{Server, run};

/// The program in tests/controllers. It stops when this process does, and so closes its input.
struct Controllers {
    management: Server,
    _process: Child,
}

fn go(arguments: &[&str]) -> String {
    let module = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/controllers");
    run(Command::new("go").current_dir(module).args(arguments)).ok().out.trim().to_owned()
}

impl Controllers {
    fn start() -> Self {
        let program = format!("{}/controllers", env!("CARGO_TARGET_TMPDIR"));
        go(&["build", "-o", &program, "."]);
        let cluster_api = go(&["list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/cluster-api"]);

        let management = Server::start("--no-controllers");
        let log = format!("{program}.log");
        let mut process = Command::new(&program)
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", management.kubeconfig.parent().unwrap())
            .args(["-cluster-api", &cluster_api, "-management"])
            .arg(&management.kubeconfig)
            .arg("-workload")
            .arg(&Server::workload().kubeconfig)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(&log).unwrap())
            .spawn()
            .unwrap();
        let said = BufReader::new(process.stdout.take().unwrap()).lines().next().transpose().unwrap();
        assert_eq!(said.as_deref(), Some("ready"), "the controllers did not start; see {log}");
        Self { management, _process: process }
    }
}

impl Server {
    /// Cluster API's real controllers and webhooks, with simulated providers and nodes.
    pub fn with_cluster_api() -> &'static Self {
        static CONTROLLERS: LazyLock<Controllers> = LazyLock::new(Controllers::start);
        &CONTROLLERS.management
    }

    /// Where the Nodes of all those clusters are.
    pub fn workload() -> &'static Self {
        Self::bare()
    }
}
