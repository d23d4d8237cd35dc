//! `make demo`: a chart and a ClusterIssuer are declared for a cluster that does not exist, and land there.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use testbed::{
    Api, Chart, ChartServer, Management, Server, arrival, keep_running, median, mixed_fleet,
    objects::{With, condition, config_map, credentials, definition, has_reason, issuer, manifest, target},
    run,
};

/// How often each delay is measured.
const ROUNDS: usize = 9;

fn main() {
    let keep = std::env::args().any(|argument| argument == "--keep");
    let demo = std::env::current_exe().expect("its own path");
    let binary = demo.ancestors().nth(2).expect("cargo's folder").join("whenready");

    say("A management cluster starts, with the chart and the operator.");
    let management = Management::start(&binary);
    let mut operator = management.operator();
    let mut cluster = Server::planned();
    tell_story(&management.server, &mut cluster);

    let (home, away) = (management.server.api().create_namespace("timing"), cluster.api());
    say(&format!("Two kinds of wait, {ROUNDS} times each, with an unoptimised build:"));
    report("Secret created, to object on the cluster", (0..ROUNDS).map(|n| time_secret(&home, &cluster, n)));
    report("CRD established, to custom resource", (0..ROUNDS).map(|n| time_definition(&home, &away, n)));

    if keep {
        mixed_fleet(
            &management.server.api().create_namespace("fleet"),
            &away.create_namespace("fleet"),
            &cluster.url(),
            "fleet",
        );
        say("Both clusters and the operator stay up, with a small fleet in mixed states.");
        println!(
            "  to see it:  {} ui -n fleet --kubeconfig {}",
            binary.display(),
            management.server.kubeconfig_path().display()
        );
        println!("  management: export KUBECONFIG={}", management.server.kubeconfig_path().display());
        println!("  target:     export KUBECONFIG={}", cluster.kubeconfig_path().display());
        println!("  kubectl:    {}", cluster.tool("kubectl").get_program().display());
        let mut processes = management.server.into_processes();
        processes.extend(cluster.into_processes().into_iter().chain(operator.process.take()));
        println!("  to stop:    {}", keep_running(processes));
    }
}

fn tell_story(management: &Server, cluster: &mut Server) {
    let (home, away) = (management.api(), cluster.api());
    let show = |reason: &str, words: &str| {
        home.until("ManagedManifest/cert-manager", |manifest| {
            has_reason(manifest, reason)
                && condition(manifest, "Ready")["message"].to_string().contains(words)
        });
        kubectl(management, "get clustertargets,managedmanifests");
    };
    let repository = ChartServer::start();
    let crd = format!("{:#}", definition("cert-manager.io", "ClusterIssuer", true));
    repository.publish([&Chart::new("cert-manager", "1.0.0").file("templates/crd.yaml", crd)]);
    home.apply(ChartServer::credentials("repository"));

    say(
        "One manifest declares a chart, which stands in for cert-manager's, and a ClusterIssuer. There is no cluster.",
    );
    home.apply(target("prod"));
    let helm = json!({"repo": repository.url(), "chart": "cert-manager", "version": "1.x", "secretRef": {"name": "repository"}});
    let objects = [issuer("cert-manager.io", "selfsigned")];
    home.apply(manifest("cert-manager", "prod", &objects).with(json!({"spec": {"helm": helm}})));
    show("WaitingForTarget", "Secret prod not found");

    say("The Secret appears, as it does with Cluster API, before the API server.");
    home.apply(credentials("prod", &cluster.url()));
    show("WaitingForTarget", "refused");

    say(
        "The cluster comes up, and gets the chart's CRD and the ClusterIssuer. That is not Ready until its controller says so.",
    );
    cluster.start();
    show("Progressing", "no Ready condition");

    say("The demo stands in for cert-manager, and marks it ready.");
    away.patch(
        "ClusterIssuer.cert-manager.io/selfsigned/status",
        "status: {conditions: [{type: Ready, status: 'True'}]}",
    );
    show("Ready", "");
    kubectl(cluster, "get clusterissuers --show-labels");
}

fn time_secret(home: &Api, cluster: &Server, round: usize) -> Duration {
    let name = format!("secret-{round}");
    home.apply(target(&name));
    home.apply(manifest(&name, &name, &[config_map(&name, "")]));
    home.until(&format!("ManagedManifest/{name}"), |manifest| has_reason(manifest, "WaitingForTarget"));
    let (events, started) = (cluster.api().watch("ConfigMap"), Instant::now());
    home.apply(credentials(&name, &cluster.url()));
    arrival(&events, |object| object["metadata"]["name"] == *name) - started
}

fn time_definition(home: &Api, away: &Api, round: usize) -> Duration {
    let (name, group) = (format!("kind-{round}"), format!("round{round}.example.test"));
    home.apply(manifest(&name, "secret-0", &[issuer(&group, "a").with("spec: null")]));
    home.until(&format!("ManagedManifest/{name}"), |manifest| has_reason(manifest, "WaitingForKind"));
    let events = away.watch("CustomResourceDefinition");
    away.apply(definition(&group, "ClusterIssuer", false));
    let established = arrival(&events, |crd: &Value| {
        crd["spec"]["group"] == *group && condition(crd, "Established")["status"] == "True"
    });
    away.until_exists(&format!("ClusterIssuer.{group}/a"));
    established.elapsed()
}

fn say(text: &str) {
    println!("\n▶ {text}");
}

fn kubectl(server: &Server, arguments: &str) {
    let output = run(server.tool("kubectl").args(arguments.split(' ')), "").success();
    output.lines().filter(|line| !line.is_empty()).for_each(|line| println!("  {line}"));
}

fn report(what: &str, samples: impl Iterator<Item = Duration>) {
    let samples: Vec<_> = samples.collect();
    let slowest = samples.iter().max().copied().unwrap_or_default();
    println!("  {what}: median {} ms, slowest {} ms", median(samples).as_millis(), slowest.as_millis());
}
