//! What earlier releases stored on both clusters opens with no apply, no delete and no gate closing.
//!
//! `fixtures/format-1.json` is what commit 3f26942 had stored once the two manifests in it were Ready.
//! Before that, `theirs` existed on the target, and so did `gate`, which `app` waits for. Then the Job
//! completed and was removed, and `gate` was deleted. The token was taken out of the recording.
//!
//! `fixtures/format-2.json` is what commit b1f7c8e had stored for three generated targets and four manifests, without the
//! credentials. Revision 3 of `staged` was approved for production, and had reached `p1` but not `p2`. `web` is a
//! downloaded chart with a random password and a hook. The removal of two objects of `held` was held. `extras` has an
//! object in each mode, a copy and an output.

use base64::{Engine, engine::general_purpose::STANDARD};

use crate::support::*;

const FORMAT_1: &str = include_str!("../fixtures/format-1.json");
const FORMAT_2: &str = include_str!("../fixtures/format-2.json");

/// Both clusters as they were recorded, with the present operator running.
struct Upgraded {
    management: Management,
    cluster: Server,
    operator: Operator,
    home: Api,
    away: Api,
}

impl Upgraded {
    /// `sign_in` gets both clusters and the target's address, and provides the credentials.
    fn start(recording: &str, sign_in: impl FnOnce(&Api, &Api, &str)) -> Self {
        let (mut management, mut cluster) = (Server::planned(), Server::planned());
        let recorded_server = text(&documents(recording)[0]["server"]).to_owned();
        let recording = documents(&recording.replace(&recorded_server, &cluster.url())).remove(0);
        for (server, part) in [(&mut management, "management"), (&mut cluster, "target")] {
            server.etcd().load(recording[part].as_array().unwrap().clone());
            server.start();
        }
        let management = Management::on(management, BINARY);
        let (home, away) = (management.server.api().within("team"), cluster.api().within("apps"));

        sign_in(&home, &away, &cluster.url());
        Self { operator: management.operator(), management, cluster, home, away }
    }

    fn writes_to_the_target(&self) -> Vec<Request> {
        self.cluster.requests().into_iter().filter(Request::is_write).collect()
    }

    /// Takes as long as a prune does, and sends nothing to the target: a deleted target waits as long.
    fn outlast_a_prune(&self) {
        self.home.apply(target("clock"));
        expect(&self.home, "ClusterTarget/clock", "SecretNotFound", "");
        self.home.delete("ClusterTarget/clock");
        self.home.until_gone("ClusterTarget/clock");
    }
}

/// The Secret has no credential, so only the stored token can sign in.
fn sign_in_with_stored_token(home: &Api, away: &Api, url: &str) {
    let recording = documents(FORMAT_1).remove(0);
    home.apply(secret("prod", &[("host", url), ("ca", &pki::AUTHORITY.pem())]));
    let uid = home.uid("ClusterTarget/prod");
    let recorded_binding = binding_digest(&uid, text(&recording["server"]), text(&recording["ca"]));
    reissue_token(home, away, &recorded_binding, &binding_digest(&uid, url, &pki::AUTHORITY.pem()));
}

/// How format 1 binds a token to its ClusterTarget, server and CA.
fn binding_digest(uid: &str, server: &str, ca: &str) -> String {
    let der = STANDARD.decode(ca.lines().filter(|line| !line.starts_with("-----")).collect::<String>());
    let bound = [format!("{uid}\n{server}\n\n").into_bytes(), der.unwrap()].concat();
    run(tool("openssl").args(["dgst", "-sha256", "-r"]), bound).success()[..64].to_owned()
}

/// The recorded cluster had another port, CA and signing key, and its token has expired.
fn reissue_token(home: &Api, away: &Api, recorded_binding: &str, binding: &str) {
    let store = home.within("whenready");
    let stored =
        store.list("Secret").into_iter().find(|secret| secret["type"] == "whenready.dev/token").unwrap();
    let record: Value =
        serde_json::from_slice(&STANDARD.decode(text(&stored["data"]["record"])).unwrap()).unwrap();
    assert_eq!(record["tie"], recorded_binding);
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let token = away.token(text(&record["account"]["name"]));
    let record = record.with(json!({"tie": binding, "token": token, "from": now, "until": now + 86_400}));
    let name = format!("Secret/{}", text(&stored["metadata"]["name"]));
    store.patch(&name, json!({"data": {"record": base64(record.to_string())}}));
}

fn ready_conditions(resources: &[Value]) -> Vec<&Value> {
    let manifests = resources.iter().filter(|resource| resource["kind"] == "ManagedManifest");
    manifests.map(|manifest| condition(manifest, "Ready")).collect()
}

#[test]
fn format_1_opens_with_no_write_to_the_target_and_its_records_still_decide_what_is_pruned() {
    let mut upgraded = Upgraded::start(FORMAT_1, sign_in_with_stored_token);
    let recorded = documents(FORMAT_1)[0]["management"].as_array().unwrap().clone();
    let inventories = |resources: &[Value]| -> Vec<Value> {
        let deliveries = resources.iter().filter(|resource| resource["kind"] == "Delivery");
        deliveries.map(|delivery| delivery["status"]["inventory"].clone()).collect()
    };
    // The second start opens what the first has made of the recording.
    for _ in 0..2 {
        until("the operator watches the delivered Secrets", || {
            let requests = upgraded.cluster.requests();
            require(requests.iter().any(|request| request.uri.contains("/secrets?")), "it does not")
        });
        upgraded.outlast_a_prune();
        assert!(upgraded.writes_to_the_target().is_empty(), "{:?}", upgraded.writes_to_the_target());
        assert_eq!(inventories(&upgraded.home.list("Delivery")), inventories(&recorded));
        // The transition times show that Ready has not been false for a moment either.
        assert_eq!(ready_conditions(&upgraded.home.list("ManagedManifest")), ready_conditions(&recorded));
        upgraded.operator.restart();
    }
    let Upgraded { management, home, away, .. } = &upgraded;
    let diff = run(
        management.server.tool(BINARY).args(["diff", "-f-"]),
        home.get("ManagedManifest/base").to_string(),
    );
    assert_eq!(diff.success(), "");

    // `gate` is gone, and what it let through is still repaired.
    away.patch("ConfigMap/zone-a", "data: {key: edited}");
    away.until("ConfigMap/zone-a", |object| object["data"]["key"] == "hunter2");

    let shared = away.uid("ConfigMap/shared");
    home.patch("ManagedManifest/base", "spec: {manifests: []}");
    expect(home, "ManagedManifest/base", "Ready", "0 objects");
    assert!(away.try_get("ConfigMap/created").is_none() && away.try_get("Secret/password").is_none());
    assert_eq!(away.uid("ConfigMap/shared"), shared);
    for kept in ["ConfigMap/theirs", "ConfigMap/orphan"] {
        assert_eq!(origin(&away.get(kept)), "");
    }
    assert_eq!(away.get("ConfigMap/theirs")["data"], json!({"key": "ours", "other": "theirs"}));

    home.delete("ManagedManifest/app");
    home.until_gone("ManagedManifest/app");
    assert!(away.try_get("ConfigMap/shared").is_none() && away.try_get("ConfigMap/zone-a").is_none());
}

#[test]
fn format_2_opens_with_no_apply_render_or_hook_and_its_rollout_and_its_hold_go_on() {
    let mut upgraded = Upgraded::start(FORMAT_2, |home, _, url| {
        for (name, tier) in [("s1", "staging"), ("p1", "production"), ("p2", "production")] {
            home.apply(
                credentials(name, url)
                    .with(json!({"metadata": {"labels": {"fleet": "fleet", "tier": tier}}})),
            );
        }
    });
    let recorded = documents(FORMAT_2)[0]["management"].as_array().unwrap().clone();
    let is_kept = |object: &Value, paths: &[&str], home: &Api| {
        let live = home.request("GET", &home.path_of(object), &Value::Null).unwrap();
        paths
            .iter()
            .for_each(|path| assert_eq!(live.pointer(path), object.pointer(path), "{path} of {live}"));
    };
    for _ in 0..2 {
        expect(&upgraded.home, "ManagedManifest/web", "Ready", "");
        upgraded.away.until_exists("Secret/whenready.release.web");
        upgraded.outlast_a_prune();
        let writes = upgraded.writes_to_the_target();
        assert!(
            writes.iter().all(|write| write.uri.contains("/secrets/whenready.release.web")),
            "{writes:?}"
        );
        assert_eq!(upgraded.operator.metric("whenready_renders_total{result=\"success\"}"), Some(0));
        for object in recorded.iter().filter(|object| object["metadata"]["namespace"] == "team") {
            let paths =
                ["/metadata/uid", "/metadata/generation", "/data", "/status/revision", "/status/rollout"];
            is_kept(object, &paths, &upgraded.home);
        }
        upgraded.operator.restart();
    }
    let Upgraded { management, home, away, .. } = &upgraded;
    let rollout = |arguments: &str| {
        run(management.server.tool(BINARY).args(["-n", "team", "rollout"]).args(arguments.split(' ')), "")
            .success()
    };
    let expect_value =
        |name: &str, value: &str| away.until(&format!("ConfigMap/{name}"), |map| map["data"]["key"] == value);

    // The repository is gone, so this takes the stored download.
    let password = away.get("Secret/password")["data"].take();
    away.delete("Secret/password");
    assert_eq!(away.until_exists("Secret/password")["data"], password);
    home.patch("ManagedManifest/web", "spec: {helm: {values: {key: edited}}}");
    expect_value("main", "edited");
    home.until("ConfigMap/output", |output| output["data"]["key"] == "edited");

    away.patch("ConfigMap/p1", "data: {done: 'yes'}");
    expect_value("p2", "third");
    rollout("undo staged --to 1");
    ["s1", "p1", "p2"].iter().for_each(|name| drop(expect_value(name, "first")));

    expect(home, "ManagedManifest/held", "RemovalHeld", "would delete 2 of 3 objects");
    rollout("approve held");
    away.until_gone("ConfigMap/held-a");

    assert_eq!(away.get("ConfigMap/create-only")["data"]["key"], "edited");
    home.delete("ManagedManifest/extras");
    home.until_gone("ManagedManifest/extras");
    assert!(
        away.try_get("ConfigMap/create-only").is_none()
            && away.within("selected").try_get("Secret/pull").is_none()
    );
    assert_eq!(away.get("ConfigMap/patched")["data"]["key"], "theirs");
}
