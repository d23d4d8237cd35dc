//! Who is told what, and how often.

use testbed::Receiver;

use crate::support::{rollouts::*, *};

const NOTIFY: &str = "notify: [{secretRef: {name: hook}}]";

fn case(configure: impl FnOnce(&mut std::process::Command, &str)) -> (Case, Receiver) {
    let case =
        Case::custom(&AWAY, |command, name| configure(command.env("WHENREADY_FAULT_DELAY", "1s"), name));
    let receiver = Receiver::start();
    case.home.apply(receiver.secret("hook", &[("signingKey", "whsec_c2lnbmluZyBrZXk=")]));
    (case, receiver)
}

/// Waits until just these were told, each as a type, a name and a reason, and no message is pending.
#[track_caller]
fn expect_told(case: &Case, receiver: &Receiver, expected: &[&str]) {
    until(format!("it has told {expected:?}"), || {
        let line =
            |json: Value| [&json["type"], &json["data"]["name"], &json["data"]["reason"]].map(text).join(" ");
        let told: Vec<_> = receiver.accepted().into_iter().map(|message| line(message.json)).collect();
        let all = [case.home.list("ManagedManifest"), case.home.list("ClusterTarget")].concat();
        let is_done = all.iter().all(|resource| resource["status"]["notifications"]["pending"].is_null());
        let is_same = told.len() == expected.len()
            && told.iter().zip(expected).all(|(one, other)| one.starts_with(other));
        require(is_same && is_done, format!("{told:?}"))
    });
}

#[test]
fn a_fault_and_its_end_are_told_once_across_restarts_and_a_receiver_that_fails() {
    let (case, receiver) = case(|_, _| {});
    let mut case = case.connected();
    receiver.answer_with(None);
    case.declare("m", &[invalid("a")], NOTIFY);
    case.home
        .until("ManagedManifest/m", |manifest| manifest["status"]["notifications"]["pending"].is_array());
    case.deliver("m", &[config_map("a", "1")], NOTIFY);
    receiver.answer_with(Some(500));
    case.operator.restart();
    case.expect_event("Warning", "NotifyFailed", "the receiver answers HTTP 500");
    receiver.answer_with(Some(200));
    let told = ["fault.started m ApplyFailed", "fault.ended m Ready"];
    expect_told(&case, &receiver, &told);
    case.operator.restart();
    case.declare("later", &[invalid("b")], NOTIFY);
    expect_told(&case, &receiver, &[&told[..], &["fault.started later ApplyFailed"]].concat());
    assert!(!case.all_output().contains(Receiver::PATH));

    let message = receiver.accepted().remove(0);
    let header = |name| message.headers[name].to_str().unwrap();
    let folder = scratch("signature");
    let signed = format!("{}.{}.{}", header("webhook-id"), header("webhook-timestamp"), message.text);
    std::fs::write(folder.join("signed"), signed).unwrap();
    openssl(&folder, "dgst -sha256 -mac HMAC -macopt hexkey:7369676e696e67206b6579 -binary -out tag signed");
    assert_eq!(
        header("webhook-signature"),
        format!("v1,{}", base64(std::fs::read(folder.join("tag")).unwrap()))
    );
}

#[test]
fn a_dead_cluster_is_one_message_and_one_that_is_yet_to_come_is_none() {
    let (case, receiver) = case(|_, _| {});
    let mut case = case.connected();
    case.home.apply(target("planned").with(format!("spec: {{{NOTIFY}}}")));
    ["a", "b", "c"].iter().for_each(|name| case.deliver(name, &[config_map(name, "")], NOTIFY));
    case.proxy.set(Mode::Down);
    expect_told(&case, &receiver, &["fault.started prod Unreachable"]);
    case.proxy.set(Mode::Open);
    expect_told(&case, &receiver, &["fault.started prod Unreachable", "fault.ended prod Connected"]);
}

#[test]
fn a_rollout_asks_for_approval_and_tells_of_its_end_and_hides_no_fault() {
    let (case, receiver) = case(|_, _| {});
    let fleet = Fleet::of(case, &["p1", "s1"]);
    let spec = manual().with("conflictPolicy: Force\ndriftPolicy: Report");
    fleet.release("1", &spec);
    fleet.edit("2", spec.with(NOTIFY));
    let mut told = vec!["approval.needed m AwaitingApproval"];
    expect_told(&fleet, &receiver, &told);

    fleet.away.patch("ConfigMap/p1", "data: {key: changed}");
    let manifest = fleet.expect("m", "AwaitingApproval", "meanwhile, target p1: ConfigMap");
    assert_eq!(condition(&manifest, "Degraded")["reason"], "Drifted");
    let labels = format!(
        r#"kind="ManagedManifest",resource_namespace="{}",resource="m",reason="Drifted""#,
        fleet.name
    );
    told.push("fault.started m Drifted");
    expect_told(&fleet, &receiver, &told);
    assert_eq!(fleet.operator.metric(&format!("whenready_resource_state{{{labels}}}")), Some(1));

    fleet.rollout("approve m");
    // It may recover before the rollout is over, or with its end.
    told.extend(["fault.ended m", "rollout.ended m Completed"]);
    expect_told(&fleet, &receiver, &told);
    assert_eq!(*condition(&fleet.expect("m", "Ready", ""), "Degraded"), Value::Null);
}

#[test]
fn the_default_receiver_gets_plain_text_for_slack_and_an_empty_list_turns_it_off() {
    let (case, receiver) = case(|command, name| _ = command.env("WHENREADY_NOTIFY", name));
    HOME.server.api().within("whenready").apply(receiver.secret(&case.name, &[("format", "slack")]));
    let case = case.connected();
    let kind = case.define("Widget", true);
    case.declare("quiet", &[invalid("a")], "notify: []");
    case.expect("quiet", "ApplyFailed", "");
    case.declare("m", &[case.custom_object("Widget", "a")], "");
    case.away.until_exists(&format!("{kind}/a"));
    let status =
        "status: {conditions: [{type: Stalled, status: 'True', message: '<!channel> & <https://a.test|b>'}]}";
    case.away.patch(&format!("{kind}/a/status"), status);
    let message = until("it is told", || receiver.accepted().first().cloned().ok_or_else(String::new));
    let shown = text(&message.json["text"]);
    assert!(
        shown.starts_with(&format!("ManagedManifest {}/m has a fault. Unhealthy: ", case.name)),
        "{shown}"
    );
    assert!(
        shown.ends_with("&lt;!channel&gt; &amp; &lt;https://a.test|b&gt;") && !message.text.contains('<')
    );
    assert_eq!(message.json["mrkdwn"], false);
}

#[test]
fn the_host_rules_for_downloads_apply() {
    let (case, receiver) =
        case(|command, _| _ = command.env("WHENREADY_SOURCE_HOSTS", "charts.example.test"));
    let case = case.connected();
    case.declare("m", &[invalid("a")], NOTIFY);
    case.expect_event("Warning", "NotifyFailed", "not among the operator's --source-hosts");
    assert!(receiver.accepted().is_empty());
}
