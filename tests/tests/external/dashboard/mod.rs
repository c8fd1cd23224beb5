//! The dashboard as a reader sees it. With `ROUNDEL_SCREENSHOTS=FOLDER`, each scene is saved there.

mod browser;

use std::path::Path;

use browser::Browser;
use roundel_tests::cluster::{Cluster, Load};

const MARKUP: &str = r#"<img src=x onerror="document.title='run'"><b>&amp;"#;
const WIDTHS: [u32; 3] = [1280, 800, 360];

/// Checks that no width scrolls sideways, and that the two colour schemes differ.
fn review(browser: &mut Browser, scene: &str) {
    for width in WIDTHS {
        let backgrounds = ["light", "dark"].map(|scheme| {
            browser.emulate(width, scheme);
            if let Some(folder) = std::env::var_os("ROUNDEL_SCREENSHOTS") {
                let file = Path::new(&folder).join(format!("{scene}-{width}-{scheme}.png"));
                std::fs::write(file, browser.screenshot()).unwrap();
            }
            assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), width, "{scene}");
            browser.evaluate("getComputedStyle(document.body).backgroundColor")
        });
        assert_ne!(backgrounds[0], backgrounds[1]);
    }
}

#[test]
#[ignore = "needs chromium"]
fn a_killed_node_turns_down_and_a_name_made_of_markup_stays_text() {
    let mut cluster = Cluster::start(2);
    cluster.add(&["--name", MARKUP, "--zone", "<i>west</i>"]);
    cluster.settle(3);
    let origin = format!("http://{}/", cluster[0].admin);
    let mut browser = Browser::open(&origin);
    browser.wait_for("#verdict", |verdict| verdict == "Healthy");

    // Clients of another node, so the figures can only have come from its reports.
    let load = Load::through([&cluster[1]]);
    browser.wait_for("#throughput-now dd", |reads| !["", "0", "–"].contains(&reads));
    browser.wait_for("#latency-now dd", |median| median.ends_with('s'));
    load.finish();
    assert_eq!(browser.text("#nodes .name"), MARKUP);
    assert_eq!(browser.text("#nodes [data-label=Zone]"), "<i>west</i>");
    browser.wait_for("#nodes .state", |state| state == "up");
    review(&mut browser, "up");

    cluster[2].kill();
    browser.wait_for("#nodes .state", |state| state.starts_with("down"));
    browser.wait_for("#verdict", |verdict| verdict == "Serving, with 1 node down");
    assert!(browser.text("#warnings").contains(MARKUP));
    assert_eq!(browser.evaluate("document.querySelector('#ring .copy.down').textContent"), MARKUP);
    assert_eq!(browser.evaluate("document.querySelectorAll('b, i, [onerror]').length"), 0);
    review(&mut browser, "down");

    cluster[1].kill();
    browser.wait_for("#verdict", |verdict| verdict == "Some keys are unavailable");
    review(&mut browser, "unavailable");
    cluster[0].kill();
    browser.wait_for("#verdict", |verdict| verdict == "This node is not answering");

    cluster.nodes.iter_mut().for_each(|node| node.spawn());
    browser.wait_for("#nodes .state", |state| state == "up");
    assert!(browser.requests.iter().all(|url| url.starts_with(&origin)), "{:?}", browser.requests);
    let attempt = browser.evaluate("try { document.body.innerHTML = '<b>' } catch (refusal) { refusal.name }");
    assert_eq!(attempt, "TypeError", "the policy must forbid markup from strings");
}
