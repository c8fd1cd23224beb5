//! The real Dockerfile and Compose file, on base images made from this machine's own files.
//!
//! The builder's `cargo` is a script that hands over the program under test, so nothing is pulled
//! or compiled.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use roundel_tests::cluster::{Ports, TextClient, binary, run, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::shipped;

const NODES: [&str; 3] = ["roundel-1", "roundel-2", "roundel-3"];
const KEYS: usize = 50;

#[test]
#[ignore = "needs a Docker engine and Compose"]
fn the_compose_cluster_loses_nothing_to_a_kill_or_to_new_addresses() {
    if !succeeds(&["docker", "info"]) {
        // Past the harness, which would hide it.
        return writeln!(std::io::stderr(), "skipped the Compose test: no Docker engine is running").unwrap();
    }
    let project = Project::new();
    project.build_image();
    project.up();
    let first_addresses = project.addresses();
    project.write(0, "all-up");
    let container = project.inspect("roundel-1");
    assert_eq!(container["Config"]["User"], "65532:65532");
    wait_until("the health check passes", || project.inspect("roundel-1")["State"]["Health"]["Status"] == "healthy");

    project.compose(&["kill", "roundel-1"]);
    project.check(1, "all-up");
    project.write(2, "one-down");

    project.compose(&["down"]);
    // This takes the subnet that was freed, so that the cluster's next network gets another.
    docker(&["network", "create", "--internal", &project.name]);
    project.up();
    assert!(project.addresses().is_disjoint(&first_addresses), "{first_addresses:?} were used again");
    for node in 0..NODES.len() {
        project.check(node, "all-up");
        project.check(node, "one-down");
    }
}

fn succeeds(words: &[&str]) -> bool {
    Command::new(words[0]).args(&words[1..]).output().is_ok_and(|output| output.status.success())
}

#[track_caller]
fn docker(words: &[&str]) -> String {
    run(Command::new("docker").args(words)).success()
}

/// Everything that it makes in Docker has its name, and is removed with it.
struct Project {
    name: String,
    /// Each node's memcached port, and then each one's admin port.
    ports: Ports,
    folder: TempDir,
}

impl Project {
    fn new() -> Self {
        let name = format!("roundel-test-{:08x}", rand::random::<u32>());
        let project = Self { name, ports: Ports::reserve(6), folder: tempfile::tempdir().unwrap() };
        // Docker would otherwise ask the machine's resolver for the name of a container that is down.
        let services: Value = NODES.into_iter().map(|node| (node, json!({"dns": "127.0.0.1"}))).collect();
        fs::write(project.overrides(), json!({"services": services}).to_string()).unwrap();
        project
    }

    fn overrides(&self) -> PathBuf {
        self.folder.path().join("overrides.json")
    }

    fn images(&self) -> [String; 3] {
        ["node", "runtime", "build"].map(|tag| format!("{}:{tag}", self.name))
    }

    fn build_image(&self) {
        let (root, [image, runtime, builder]) = (self.folder.path().join("root"), self.images());
        copy_into(&root, &libraries(&binary()));
        import(&root, &runtime);

        for tool in ["/bin/sh", "/bin/mkdir", "/bin/cp"].map(PathBuf::from) {
            copy_into(&root, &[libraries(&tool), vec![tool]].concat());
        }
        fs::copy(binary(), root.join("built")).unwrap();
        fs::write(root.join("bin/cargo"), "#!/bin/sh\nmkdir -p target/release && cp /built target/release/roundel\n")
            .unwrap();
        fs::set_permissions(root.join("bin/cargo"), fs::Permissions::from_mode(0o755)).unwrap();
        import(&root, &builder);

        let mut build = Command::new("docker");
        build.args(["build", "--force-rm", "--network=none", "-f", "deploy/Dockerfile", "-t", &image, "."]);
        build.args([format!("--build-arg=BUILD_IMAGE={builder}"), format!("--build-arg=RUNTIME_IMAGE={runtime}")]);
        run(build.current_dir(shipped(".."))).success();
    }

    fn command(&self, words: &[&str]) -> Command {
        let is_plugin = succeeds(&["docker", "compose", "version"]);
        let mut command = Command::new(if is_plugin { "docker" } else { "docker-compose" });
        command.args(is_plugin.then_some("compose")).args(["-p", &self.name]);
        command.arg("-f").arg(shipped("compose.yaml")).arg("-f").arg(self.overrides()).args(words);
        command.env("IMAGE", &self.images()[0]);
        for node in 0..3 {
            command.env(format!("CLIENT_PORT_{}", node + 1), self.ports.port(node).to_string());
            command.env(format!("ADMIN_PORT_{}", node + 1), self.ports.port(3 + node).to_string());
        }
        command
    }

    #[track_caller]
    fn compose(&self, words: &[&str]) -> String {
        run(&mut self.command(words)).success()
    }

    fn up(&self) {
        self.compose(&["up", "-d"]);
        for node in NODES {
            self.compose(&["exec", "-T", node, "roundel", "cluster", "wait", "--nodes", "3", "--timeout", "45s"]);
        }
    }

    fn inspect(&self, node: &str) -> Value {
        let container = self.compose(&["ps", "-q", node]);
        serde_json::from_str::<Value>(&docker(&["inspect", container.trim()])).unwrap()[0].take()
    }

    fn addresses(&self) -> BTreeSet<String> {
        let network = format!("{}_default", self.name);
        let address = |node| self.inspect(node)["NetworkSettings"]["Networks"][&network]["IPAddress"].to_string();
        NODES.map(address).into()
    }

    fn client(&self, node: usize) -> TextClient {
        TextClient::connect(&self.ports.address(node as u16)).unwrap()
    }

    fn write(&self, node: usize, prefix: &str) {
        let mut client = self.client(node);
        (0..KEYS).for_each(|index| client.set(&format!("{prefix}:{index}"), &index.to_string()).unwrap());
    }

    fn check(&self, node: usize, prefix: &str) {
        let mut client = self.client(node);
        for index in 0..KEYS {
            assert_eq!(client.get(&format!("{prefix}:{index}")).unwrap(), Some(index.to_string()), "{prefix}");
        }
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", run(&mut self.command(&["logs", "--tail", "30"])).stdout);
        }
        run(&mut self.command(&["down", "--volumes"]));
        run(Command::new("docker").args(["network", "rm", &self.name]));
        run(Command::new("docker").arg("rmi").args(self.images()));
        // The builder's stage is left without a name, but with its base image's label.
        run(Command::new("docker").args([
            "image",
            "prune",
            "--force",
            "--filter",
            &format!("label=base={}", self.images()[2]),
        ]));
    }
}

fn libraries(program: &Path) -> Vec<PathBuf> {
    let listing = run(Command::new("ldd").arg(program)).success();
    listing.split_whitespace().filter(|word| word.starts_with('/')).map(PathBuf::from).collect()
}

fn copy_into(root: &Path, files: &[PathBuf]) {
    for file in files {
        let copy = root.join(file.strip_prefix("/").unwrap());
        fs::create_dir_all(copy.parent().unwrap()).and_then(|()| fs::copy(file, copy)).unwrap();
    }
}

fn import(root: &Path, image: &str) {
    let archive = root.with_extension("tar");
    run(Command::new("tar").arg("-cf").arg(&archive).arg("-C").arg(root).arg(".")).success();
    docker(&["import", "--change", &format!("LABEL base={image}"), archive.to_str().unwrap(), image]);
}
