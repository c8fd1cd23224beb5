//! Headless Chromium, driven by the DevTools protocol over a pair of pipes.
//!
//! It resolves no names, so it can reach only loopback, and it ends when its pipe closes.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use roundel_tests::cluster::wait_until;
use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    calls: u64,
    /// Uncaught exceptions, and whatever the page's security policy had to block.
    pub faults: Vec<Value>,
    /// Every address that the page has asked for.
    pub requests: Vec<String>,
    _profile: TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"]);
        command.args(["--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-dev-shm-usage"]);
        command.args(["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]);
        command.args(["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--hide-scrollbars"]);
        // Chromium does not start as root otherwise.
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        command.arg(format!("--user-data-dir={}", profile.path().display())).arg("about:blank");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let (faults, requests) = Default::default();
        let mut browser = Self { child, replies, session: None, calls: 0, faults, requests, _profile: profile };

        let page = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attached = browser.call("Target.attachToTarget", json!({"targetId": page["targetId"], "flatten": true}));
        browser.session = Some(attached["sessionId"].clone());
        for domain in ["Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call("Page.navigate", json!({"url": url}));
        browser
    }

    /// The value of a JavaScript expression, or null if it throws.
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let reply = self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}));
        if reply.get("exceptionDetails").is_some() { Value::Null } else { reply["result"]["value"].clone() }
    }

    /// What a reader sees in the first element that matches. Empty if none does.
    pub fn text(&mut self, selector: &str) -> String {
        let text = self.evaluate(&format!("document.querySelector({}).innerText", json!(selector)));
        text.as_str().unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub fn wait_for(&mut self, selector: &str, accept: impl Fn(&str) -> bool) {
        wait_until(&format!("{selector} is as expected"), || {
            assert!(self.faults.is_empty(), "{:#?}", self.faults);
            accept(&self.text(selector))
        });
    }

    /// `scheme` is light or dark.
    pub fn emulate(&mut self, width: u32, scheme: &str) {
        let screen = json!({"width": width, "height": 600, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", screen);
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        self.call("Emulation.setEmulatedMedia", json!({"features": features}));
    }

    /// The whole page, as a PNG.
    pub fn screenshot(&mut self) -> Vec<u8> {
        let [width, height] =
            ["Width", "Height"].map(|side| self.evaluate(&format!("document.documentElement.scroll{side}")));
        let clip = json!({"x": 0, "y": 0, "width": width, "height": height, "scale": 1});
        let shot = self.call("Page.captureScreenshot", json!({"clip": clip, "captureBeyondViewport": true}));
        STANDARD.decode(shot["data"].as_str().unwrap()).unwrap()
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": params});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        self.child.stdin.as_mut().unwrap().write_all(format!("{request}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            let mut message: Value =
                serde_json::from_slice(bytes.strip_suffix(b"\0").expect("Chromium ended")).unwrap();
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            let event = message["params"].take();
            match message["method"].as_str().unwrap_or_default() {
                "Runtime.exceptionThrown" => self.faults.push(event),
                "Log.entryAdded" if event["entry"]["source"] == "security" => self.faults.push(event),
                "Network.requestWillBeSent" => self.requests.push(event["request"]["url"].as_str().unwrap().into()),
                _ => {}
            }
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Waiting closes its pipe first.
        let _ = self.child.wait();
    }
}
