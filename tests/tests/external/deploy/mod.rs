//! The files under `deploy/`, run or checked by the tools that users will give them to.

mod compose;
mod monitoring;
mod package;

use std::path::{Path, PathBuf};
use std::process::Command;

use roundel_tests::cluster::run;

fn shipped(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join("deploy").join(file)
}

#[test]
#[ignore = "needs kubernetes-validate, from PyPI"]
fn the_kubernetes_files_match_the_schemas() {
    let kustomization = std::fs::read_to_string(shipped("kubernetes/kustomization.yaml")).unwrap();
    let resources =
        kustomization.lines().filter_map(|line| line.strip_prefix("  - ").filter(|file| file.ends_with(".yaml")));
    let mut validate = Command::new("kubernetes-validate");
    let report = run(validate.arg("--strict").args(resources).current_dir(shipped("kubernetes"))).success();
    // It only warns of a kind that it does not know.
    assert_eq!(report.matches("passed for resource").count(), 5, "{report}");
}
