//! `whenready ui`, in Chromium. Its pictures are left in Cargo's `target/tmp`.

use std::{
    io::{Read, Write},
    path::Path,
};

use testbed::{Browser, mixed_fleet};

use crate::support::*;

const ENTER: &str = "\u{e007}";
const ESCAPE: &str = "\u{e00c}";
const DOWN: &str = "\u{e015}";

/// Also returns the page's address.
fn serve(namespace: &str, kubeconfig: &Path) -> (Process, String) {
    let mut command = tool(BINARY);
    command.args(["ui", "-n", namespace]).env("KUBECONFIG", kubeconfig);
    let mut process = Process::spawn(&mut command, &scratch("ui").join("log"));
    let url = until("it prints its address", || {
        process.assert_alive();
        let log = process.log();
        log.split(' ').nth(1).filter(|_| log.ends_with('\n')).map(str::to_owned).ok_or_else(String::new)
    });
    (process, url)
}

#[test]
fn a_failed_cell_leads_to_its_cause_and_the_page_follows_the_fleet() {
    let case = Case::bare();
    let failed = mixed_fleet(&case.home, &case.away, &case.proxy.url(), &case.name);
    let ((_server, url), browser) = (serve(&case.name, &HOME.server.kubeconfig_path()), Browser::start());
    browser.open(&url);
    browser.until_shown("#summary", "1 failed");
    browser
        .until_shown("#waiting", &format!("whenready rollout approve ingress --revision 2 -n {}", case.name));
    browser.until_shown("#waiting", "frozen");
    browser.until_shown("#rollouts", "AwaitingApproval");
    browser.until_shown("#matrix", "SecretNotFound");
    browser.click(".cell.failed");
    for words in [
        "metrics-store on prod-us-1",
        "the volume is full",
        "What to do",
        "status metrics-store --target prod-us-1",
    ] {
        browser.until_shown("#detail", words);
    }
    let background = |scheme| {
        browser.prefer(scheme);
        browser.screenshot(&Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("ui-{scheme}.png")));
        browser.evaluate("getComputedStyle(document.body).backgroundColor")
    };
    assert_ne!(background("dark"), background("light"));
    browser.click("#detail [data-copy]");
    browser.until_shown("#detail [data-copy]", "Copied");

    let markup = "<img src=x onerror=alert(1)></p><script>document.title='x'</script>";
    case.away.patch(
        &failed,
        json!({"status": {"conditions": [{"type": "Stalled", "status": "True", "message": markup}]}}),
    );
    browser.until_shown("#detail", markup);
    assert_eq!(browser.evaluate("document.querySelectorAll('body img, body script').length"), 0);

    let until_focused = |label: &str| {
        until(format!("{label} has the focus"), || {
            let focused = browser.evaluate("document.activeElement.ariaLabel");
            require(focused == label, &focused)
        });
    };
    browser.press(ESCAPE);
    until_focused("metrics-store on prod-us-1: failed");
    browser.press(DOWN);
    until_focused("metrics-store on edge-07: waiting");
    case.away.patch(&failed, "status: {conditions: [{type: Ready, status: 'True'}]}");
    browser.until_shown("#summary", "0 failed");
    browser.press(ENTER);
    browser.until_shown("#detail", "Secret edge-07 not found");

    browser.click("[name=clusters]");
    browser.press("tier=staging");
    browser.until_shown("#summary", "2 clusters");
    browser.open(text(&browser.evaluate("location.href")));
    browser.until_shown("#summary", "2 clusters");
    let foreign = "performance.getEntriesByType('resource').filter((it) => !it.name.startsWith(location.origin)).length";
    assert_eq!(browser.evaluate(foreign), 0);
}

#[test]
fn it_says_when_its_data_is_stale() {
    let (case, mut proxy) = (Case::new(), Proxy::new(&HOME.server, Mode::Open));
    let config = std::fs::read_to_string(HOME.server.kubeconfig_path())
        .unwrap()
        .replace(&HOME.server.url(), &proxy.url());
    let ((server, url), browser) = (serve(&case.name, &apply::file("kubeconfig", config)), Browser::start());
    browser.open(&url);
    browser.until_shown("#matrix", "Connected");
    proxy.set(Mode::Hanging);
    browser.until_shown("#doubt", "the management cluster does not answer");
    proxy.set(Mode::Down);
    case.home.delete("ClusterTarget/prod");
    proxy.set(Mode::Open);
    browser.until_shown("#matrix", "No cluster or manifest matches");
    drop(server);
    browser.until_shown("body", "`whenready ui` does not answer");
}

#[test]
fn it_answers_only_with_the_token_and_for_its_own_host() {
    let case = Case::bare();
    let (_server, url) = serve(&case.name, &HOME.server.kubeconfig_path());
    let (address, path) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
    assert!(address.starts_with("127.0.0.1:") && path.len() > 32, "{url}");
    for (method, path, host, status) in [
        ("GET", path, address, "200"),
        ("GET", &format!("{path}?page=18446744073709551615&manifest=%00/%ff"), "localhost:9", "200"),
        ("GET", "", address, "403"),
        ("GET", &format!("x{path}"), address, "403"),
        ("GET", path, "localhost.example.test", "403"),
        ("POST", path, address, "405"),
    ] {
        let (mut stream, mut answer) = (std::net::TcpStream::connect(address).unwrap(), String::new());
        write!(stream, "{method} /{path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.contains("default-src 'none'"),
            "{answer}"
        );
    }
}
