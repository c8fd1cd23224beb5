//! The Debian package, unpacked outside the checkout: its program, its config file and its systemd unit.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;

use roundel_tests::cluster::{Cluster, PATIENCE, binary, run};

use super::shipped;

#[test]
#[ignore = "needs dpkg-dev and systemd"]
fn the_package_runs_a_cluster_from_its_example_config_and_tells_systemd_when_it_is_ready() {
    let mut cluster = Cluster::empty(&[]);
    let root = cluster.folder().join("root");
    let package = run(Command::new(shipped("debian/build")).arg(binary()).arg(cluster.folder())).success();
    run(Command::new("dpkg-deb").args(["--extract", package.trim()]).arg(&root)).success();
    let (program, config) = (root.join("usr/bin/roundel"), root.join("etc/roundel/roundel.toml"));
    check_unit(&root.join("lib/systemd/system/roundel.service"), &program);
    check_commented_settings(&fs::read_to_string(&config).unwrap(), &program);

    let secret = root.join("etc/roundel/secret");
    assert!(!secret.exists(), "a secret must never be shipped");
    run(Command::new(&program).arg("secret").arg(&secret)).success();

    let notices = cluster.folder().join("notices");
    let systemd = UnixDatagram::bind(&notices).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    (0..3).for_each(|_| _ = cluster.define(&[]));
    let seeds = cluster.seeds();
    for node in &mut cluster.nodes {
        let mut serve = Command::new(&program);
        serve.arg("serve").arg("--config").arg(&config).arg("--data-dir").arg(&node.data_dir);
        serve.args(["--listen", &node.address, "--peer-listen", &node.peer, "--admin-listen", &node.admin]);
        serve.args(["--join", &seeds, "--bootstrap-expect", "3"]).env("NOTIFY_SOCKET", &notices).current_dir("/");
        node.spawn_as(serve);
    }
    let mut notice = [0; 256];
    for _ in &cluster.nodes {
        while !systemd.recv(&mut notice).map(|length| notice[..length].starts_with(b"READY=1")).unwrap() {}
    }
    drop(systemd);
    for node in &cluster.nodes {
        run(Command::new(&program).args(["ready", "--node", &node.admin])).success();
    }

    cluster.settle(3);
    cluster[0].client().set("cart", "pears").unwrap();
    cluster[0].stop();
    assert_eq!(cluster[2].client().get("cart").unwrap().unwrap(), "pears");
    run(Command::new(&program).args(["ready", "--node", &cluster[0].admin])).failure(&[&cluster[0].admin]);
}

fn check_unit(unit: &Path, program: &Path) {
    let text = fs::read_to_string(unit).unwrap().replace("/usr/bin/roundel", program.to_str().unwrap());
    fs::write(unit, text).unwrap();
    let verified = run(Command::new("systemd-analyze").args(["verify", "--man=no"]).arg(unit));
    assert!(verified.status.success() && !verified.stderr.contains("roundel"), "{verified:#?}");
    // An exposure of at most 2.0 out of 10.
    run(Command::new("systemd-analyze").args(["security", "--offline=true", "--threshold=20"]).arg(unit)).success();
}

fn check_commented_settings(config: &str, program: &Path) {
    let help = run(Command::new(program).args(["serve", "--help"])).success();
    for (key, _) in config.lines().filter_map(|line| line.strip_prefix('#')?.split_once(" = ")) {
        assert!(help.contains(&format!("--{key}")), "{key} is no setting");
    }
}
