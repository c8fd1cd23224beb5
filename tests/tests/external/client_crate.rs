//! The client crate as a stranger gets it: from the last commit, by git URL.

use std::fs;
use std::path::Path;
use std::process::Command;

use roundel_tests::cluster::Cluster;

#[test]
#[ignore = "needs git and the crate registry"]
fn a_new_crate_runs_the_readmes_example() {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let cluster = Cluster::start(3);
    let cargo = |folder: &Path, words: &[&str]| {
        let output = Command::new("cargo").args(words).current_dir(folder).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let app = cluster.folder().join("app");
    cargo(cluster.folder(), &["new", "app", "--vcs", "none"]);
    cargo(&app, &["add", "roundel-client", "--git", &format!("file://{}", checkout.display())]);
    cargo(&app, &["add", "tokio", "--features", "macros,rt-multi-thread"]);

    let readme = fs::read_to_string(checkout.join("client/README.md")).unwrap();
    let (program, _) = readme.split_once("```rust\n").unwrap().1.split_once("```").unwrap();
    fs::write(app.join("src/main.rs"), program).unwrap();
    assert_eq!(cargo(&app, &["run", &cluster[0].address]), "visit 1: [\"tea\", \"milk\"]\n");
}
