//! Headless Chromium, through its `WebDriver` server. It can reach nothing but loopback.

use std::path::{Path, PathBuf};

use base64::{Engine, engine::general_purpose::STANDARD};
use http_body_util::BodyExt;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use serde_json::{Value, json};

use crate::{Port, Process, RUNTIME, require, scratch, tool, until};

pub struct Browser {
    port: Port,
    session: String,
    _driver: Process,
}

fn on_path(name: &str) -> PathBuf {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&folders).map(|folder| folder.join(name)).find(|path| path.exists());
    found.unwrap_or_else(|| {
        panic!("{name} is not on the PATH; on Debian, install chromium and chromium-driver")
    })
}

impl Browser {
    pub fn start() -> Self {
        let (port, folder) = (Port::reserve(), scratch("browser"));
        let mut command = tool(on_path("chromedriver"));
        command.arg(format!("--port={}", port.number)).env("PATH", "/usr/bin:/bin");
        let driver = Process::spawn(&mut command, &folder.join("log"));
        until("chromedriver listens", || {
            require(std::net::TcpStream::connect(("127.0.0.1", port.number)).is_ok(), driver.log())
        });
        let profile = format!("--user-data-dir={}", folder.join("profile").display());
        let mut arguments = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            // With a pipe, Chromium ends when its driver does.
            "--remote-debugging-pipe",
            "--window-size=1360,1100",
            &profile,
        ];
        arguments.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let mut browser = Self { port, session: String::new(), _driver: driver };
        let options = json!({"goog:chromeOptions": {"args": arguments}});
        let session = browser.post("", &json!({"capabilities": {"alwaysMatch": options}}));
        browser.session = format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    #[track_caller]
    fn post(&self, path: &str, body: &Value) -> Value {
        let url = format!("{}/session{}{path}", self.port.url("http"), self.session);
        let request = http::Request::post(url).body(body.to_string()).unwrap();
        let answer = RUNTIME.block_on(async {
            let response = Client::builder(TokioExecutor::new()).build_http().request(request).await.unwrap();
            response.into_body().collect().await.unwrap().to_bytes()
        });
        let value = serde_json::from_slice::<Value>(&answer).unwrap()["value"].take();
        assert!(value["error"].is_null(), "{path}: {value}");
        value
    }

    pub fn open(&self, url: &str) {
        self.post("/url", &json!({"url": url}));
    }

    /// The value of a JavaScript expression in the page.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", &json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Waits until the visible text of the element has these words.
    #[track_caller]
    pub fn until_shown(&self, selector: &str, words: &str) {
        until(format!("{selector} shows {words:?}"), || {
            let text = self.evaluate(&format!("document.querySelector({})?.innerText", json!(selector)));
            require(text.as_str().is_some_and(|text| text.contains(words)), &text)
        });
    }

    /// With the mouse, where the element is now. An update may replace the element itself at any time.
    pub fn click(&self, selector: &str) {
        let element = format!("document.querySelector({})", json!(selector));
        let find = format!(
            "({element}.scrollIntoView({{block: 'nearest'}}), {element}.getBoundingClientRect().toJSON())"
        );
        let area = self.evaluate(&find);
        let middle = |start: &str, size: &str| {
            (area[start].as_f64().unwrap() + area[size].as_f64().unwrap() / 2.0).round()
        };
        let moves = json!([
            {"type": "pointerMove", "x": middle("x", "width"), "y": middle("y", "height")},
            {"type": "pointerDown", "button": 0},
            {"type": "pointerUp", "button": 0},
        ]);
        self.post("/actions", &json!({"actions": [{"type": "pointer", "id": "mouse", "actions": moves}]}));
    }

    /// `WebDriver` has a private character for each special key.
    pub fn press(&self, keys: &str) {
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        let strokes: Vec<_> = keys.chars().flat_map(stroke).collect();
        self.post("/actions", &json!({"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]}));
    }

    fn devtools(&self, command: &str, parameters: &Value) -> Value {
        self.post("/goog/cdp/execute", &json!({"cmd": command, "params": parameters}))
    }

    /// `light` or `dark`.
    pub fn prefer(&self, scheme: &str) {
        self.devtools(
            "Emulation.setEmulatedMedia",
            &json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    pub fn screenshot(&self, path: &Path) {
        let picture = self.devtools("Page.captureScreenshot", &json!({}));
        std::fs::write(path, STANDARD.decode(picture["data"].as_str().unwrap()).unwrap()).unwrap();
    }
}
