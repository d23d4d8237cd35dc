//! Of several replicas, only the holder of the Lease works.

use crate::support::*;

/// The case's own operator leads, through a proxy to the management cluster. The other stands by.
fn pair() -> (Case, Proxy, Operator) {
    let (mut case, proxy) = (Case::new(), Proxy::new(&HOME.server, Mode::Open));
    let replica = |url: &str| {
        let mut command = HOME.command("whenready", url);
        command.env("WHENREADY_NAMESPACES", &case.name).env("WHENREADY_LEASE_NAME", &case.name);
        let mut operator = Operator::spawn(command);
        operator.until_ready();
        operator
    };
    let (leader, standby) = (replica(&proxy.url()), replica(&HOME.server.url()));
    case.operator = leader;
    case.deliver("m", &[config_map("a", "1")], "");
    assert_eq!((leads(&case.operator), leads(&standby)), (true, false));
    assert!(!standby.http("/metrics").contains("kind=\""));
    (case, proxy, standby)
}

fn leads(operator: &Operator) -> bool {
    operator.metric("whenready_leader") == Some(1)
}

fn holder(case: &Case) -> Value {
    case.home.within("whenready").get(&format!("Lease/{}", case.name))["spec"]["holderIdentity"].take()
}

#[test]
fn a_standby_takes_over_from_a_killed_leader() {
    let (mut case, _proxy, standby) = pair();
    case.operator.kill();
    case.deliver("m", &[config_map("a", "2")], "");
    assert!(leads(&standby));
}

#[test]
fn a_leader_that_is_told_to_stop_gives_up_the_lease() {
    let (mut case, _proxy, _standby) = pair();
    let first = holder(&case);
    let process = case.operator.process.as_mut().unwrap();
    process.signal(Signal::TERM);
    assert!(until("it has ended", || process.exited().ok_or("it runs".into())).success());
    assert_ne!(holder(&case), first);
    case.deliver("m", &[config_map("a", "2")], "");
}

#[test]
fn a_leader_that_is_cut_off_stops_before_the_next_one_starts_and_then_stands_by() {
    let (case, mut proxy, standby) = pair();
    let first = holder(&case);
    proxy.set(Mode::Hanging);
    case.declare("m", &[config_map("a", "2")], "");
    until("the Lease has changed hands", || require(holder(&case) != first, "it has not"));
    assert!(!leads(&case.operator));
    case.expect("m", "Ready", "");

    proxy.set(Mode::Open);
    standby.process.as_ref().unwrap().signal(Signal::TERM);
    until("the first leads again", || require(leads(&case.operator), "it does not"));
    case.deliver("m", &[config_map("a", "3")], "");
    assert_eq!(case.operator.metric(r#"whenready_objects_total{operation="repaired"}"#), Some(0));
    assert_eq!(
        case.operator.metric(r#"whenready_resources{kind="ClusterTarget",reason="Connected"}"#),
        Some(1)
    );
}

#[test]
fn a_leader_that_was_frozen_does_not_undo_its_successors_work() {
    let (case, _proxy, _standby) = pair();
    let frozen = case.operator.process.as_ref().unwrap();
    frozen.signal(Signal::STOP);
    case.deliver("m", &[config_map("a", "2")], "");
    let writes = case.writes("");
    frozen.signal(Signal::CONT);
    until("it has noticed", || require(case.operator.log().contains("lost the Lease"), "it has not"));
    assert_eq!((case.value("a"), case.writes("")), ("2".to_owned(), writes));
}

#[test]
fn a_leader_that_lost_its_lease_writes_nothing_more() {
    let (case, _proxy, mut standby) = pair();
    standby.kill();
    case.home.within("whenready").patch(
        &format!("Lease/{}", case.name),
        "spec: {holderIdentity: somebody-else, leaseDurationSeconds: 3600}",
    );
    until("it has noticed", || require(case.operator.log().contains("lost the Lease"), "it has not"));

    let writes = (case.writes(""), case.writes_at_home());
    case.away.patch("ConfigMap/a", "data: {key: edited}");
    case.declare("m", &[config_map("b", "1")], "");
    case.declare("new", &[config_map("c", "1")], "");
    // The clock needs an operator that works, so it runs in another namespace.
    Case::new().outlast_a_prune();
    assert_eq!((case.writes(""), case.writes_at_home()), writes);
    assert_eq!(holder(&case), "somebody-else");
}
