//! Runs that are killed, frozen, or started together.

use std::sync::mpsc;

use crate::support::{apply::*, charts::*, *};

fn chart(version: u32) -> Chart {
    web(&format!("{version}.0.0"))
        .file("templates/password.yaml", RANDOM_PASSWORD)
        .file("templates/only.yaml", config_map_template(&format!("only-{version}"), ""))
        .file(
            "templates/before.yaml",
            hook(config_map("before", ""), "pre-install,pre-upgrade,pre-delete", 0, "hook-succeeded"),
        )
        .file(
            "templates/after.yaml",
            hook(config_map("after", ""), "post-install,post-upgrade,post-delete", 0, "hook-succeeded"),
        )
}

/// Kills the run when it sends its write of this number, which is refused. Returns false if it has ended before.
fn kill_at_write(site: &Site, gateway: &Gateway, verb: &str, files: &[Value], number: usize) -> bool {
    let ((reached, has_reached), mut count) = (mpsc::channel(), 0);
    gateway.inject(move |method, _| {
        count += usize::from(method != "GET");
        (count >= number).then(|| {
            reached.send(()).ok();
            http::Response::builder().status(503).body(String::new()).unwrap()
        })
    });
    let mut running = Running::start(site.command(verb, files).env("WHENREADY_LOCK_SECONDS", "1"));
    let is_killed = until("it has got that far", || match running.0.exited() {
        None => has_reached.try_recv().map(|()| true).map_err(|_| running.0.log()),
        Some(status) => Ok(!status.success()),
    });
    drop(running);
    is_killed
}

#[test]
fn a_run_that_is_killed_at_any_write_is_resumed_with_nothing_lost_or_done_twice() {
    let check = |number| {
        let gateway = Gateway::new(&AWAY);
        let mut site = Site::behind(&gateway.url());
        let (direct, mut was_killed) = (kubeconfig_file(&AWAY.url()), false);
        let created = site.api.watch("ConfigMap");
        for (verb, version) in [("apply", 1), ("apply", 2), ("delete", 2)] {
            let (files, read) = (site.chart(&chart(version), &[]), |site: &Site| {
                site.api.try_get("Secret/password").map(|it| it["data"].clone())
            });
            let old = read(&site);
            was_killed |= kill_at_write(&site, &gateway, verb, &files, number);
            let (seen, through_gateway) =
                (read(&site), std::mem::replace(&mut site.kubeconfig, direct.clone()));
            site.run(verb, &files).success();
            site.kubeconfig = through_gateway;
            if verb == "apply" {
                assert_eq!(
                    site.names("ConfigMap"),
                    ["main".to_owned(), format!("only-{version}")],
                    "at write {number}"
                );
                assert_eq!(site.names("Secret").len(), 4, "at write {number}");
                assert!(seen == old || seen == read(&site), "a password was replaced at write {number}");
            }
        }
        assert!(site.names("ConfigMap").is_empty() && site.names("Secret").is_empty(), "at write {number}");
        site.api.apply(config_map("end", ""));
        let added = created.iter().filter(|(_, event)| event["type"] == "ADDED");
        let names = added.map(|(_, event)| text(&event["object"]["metadata"]["name"]).to_owned());
        let hooks: Vec<_> = names
            .take_while(|name| name != "end")
            .filter(|name| ["before", "after"].contains(&&**name))
            .collect();
        assert_eq!(hooks, ["before", "after"].repeat(3), "at write {number}");
        was_killed
    };
    let steps = (1..100).take_while(|number| check(*number)).count();
    assert!((10..99).contains(&steps), "{steps}");
}

#[test]
fn a_second_run_writes_nothing_until_the_first_has_ended() {
    let site = Site::new();
    let waiting = |value| [site.manifest("m", &[config_map("main", value), job("gate", "a")], "")];
    let mut first = Running::start(&mut site.command("apply", &waiting("first")));
    first.until_printed("Job");
    let mut second = Running::start(&mut site.command("apply", &waiting("second")));
    second.until_printed(&format!("waiting for another run, which process {}", first.0.id()));
    assert_eq!((site.value("main"), site.writes("/configmaps/")), ("first".to_owned(), 1));
    end_job(&site.api, "gate", true);
    first.ends_with(0);
    second.ends_with(0);
    assert_eq!((site.value("main"), site.writes("/configmaps/")), ("second".to_owned(), 2));
}

#[test]
fn a_run_that_was_frozen_past_its_lock_does_not_write_beside_its_successor() {
    let site = Site::new();
    let waiting = |value| [site.manifest("m", &[config_map("main", value), job("gate", "a")], "")];
    let mut first =
        Running::start(site.command("apply", &waiting("first")).env("WHENREADY_LOCK_SECONDS", "4"));
    first.until_printed("Job");
    first.0.signal(Signal::STOP);
    let mut second = Running::start(&mut site.command("apply", &waiting("second")));
    second.until_printed("Job");
    let writes = site.writes("/configmaps/");
    first.0.signal(Signal::CONT);
    first.until_printed("waiting for another run");
    assert_eq!((site.value("main"), site.writes("/configmaps/")), ("second".to_owned(), writes));
}
