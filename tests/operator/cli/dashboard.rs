//! The metrics for each target, and the chart's alerts and Grafana dashboard.

use crate::support::*;

fn with_target_metrics() -> Case {
    Case::custom(&AWAY, |command, _| _ = command.env("WHENREADY_TARGET_METRICS", "true")).connected()
}

/// It scrapes the case's operator, as the job `operator` in the namespace `hub`.
fn prometheus(case: &Case, rules: &Value) -> (Process, Port) {
    let (folder, port, tools) = (scratch("prometheus"), Port::reserve(), installed("prometheus"));
    let targets = json!([{"targets": [format!("127.0.0.1:{}", case.operator.port.number)], "labels": {"namespace": "hub"}}]);
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "scrape_configs": [{"job_name": "operator", "static_configs": targets}],
        "rule_files": ["rules.json"],
    });
    std::fs::write(folder.join("prometheus.yml"), config.to_string()).unwrap();
    std::fs::write(folder.join("rules.json"), rules.to_string()).unwrap();
    let mut command = tool(tools.join("prometheus"));
    command.current_dir(&folder).arg(format!("--web.listen-address=127.0.0.1:{}", port.number));
    (Process::spawn(&mut command, &folder.join("log")), port)
}

#[test]
fn an_alert_names_the_manifest_or_the_cluster() {
    let case = Case::new();
    case.declare("m", &[invalid("a")], "");
    case.home.apply(target("late"));
    let template = "template whenready charts/whenready -n hub --set=prometheusRule.enabled=true -s templates/monitoring.yaml";
    let rendered = run(tool("helm").args(template.split(' ')), "")
        .success()
        .replace(r#"job="whenready""#, r#"job="operator""#);
    let (mut prometheus, port) = prometheus(&case, &documents(&rendered)[0]["spec"]);
    for summary in ["ManagedManifest NS/m needs attention", "ClusterTarget NS/late has been waiting"] {
        until(format!("an alert says {summary}"), || {
            prometheus.assert_alive();
            let answer = port.get("/api/v1/alerts");
            require(answer.contains(&summary.replace("NS", &case.name)), answer)
        });
    }
}

#[test]
fn metrics_name_a_target_only_on_request_and_only_while_it_exists() {
    let plain = Case::new();
    plain.deliver("m", &[], "");
    until("a target that is well has no series", || {
        require(!plain.operator.http("/metrics").contains("prod"), plain.operator.http("/metrics"))
    });

    let case = with_target_metrics();
    case.deliver("m", &[], "");
    let series = format!(
        r#"whenready_target_resources{{target_namespace="{}",target="prod",kind="Delivery",reason="Ready"}}"#,
        case.name
    );
    until("it is counted", || {
        require(case.operator.metric(&series) == Some(1), case.operator.http("/metrics"))
    });
    case.remove("m");
    case.home.delete("ClusterTarget/prod");
    until("its series end", || {
        require(!case.operator.http("/metrics").contains("prod"), case.operator.http("/metrics"))
    });
}

#[test]
fn every_query_of_the_dashboard_finds_data_in_a_real_prometheus() {
    let case = with_target_metrics();
    let with_expiry = kubeconfig(&case.proxy.url(), &pki::AUTHORITY.client().as_user());
    case.register("expiring", &[("value", &with_expiry.to_string())], "");
    case.home.apply(target("waiting"));
    case.declare("m", &[], "targetRef: {name: waiting}");

    let (mut prometheus, port) = prometheus(&case, &json!({}));

    let arguments = [
        "template",
        "charts/whenready",
        "--set=dashboard.enabled=true",
        "--show-only=templates/dashboard.yaml",
    ];
    let config_map = documents(&run(tool("helm").args(arguments), "").success()).remove(0);
    assert_eq!(config_map["metadata"]["labels"]["grafana_dashboard"], "1");
    let dashboard: Value = serde_json::from_str(text(&config_map["data"]["whenready.json"])).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    assert!(panels.len() > 10 && panels.iter().all(|panel| panel["gridPos"]["y"].is_number()));
    for query in panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap()) {
        // The fallback would hide a query that finds nothing.
        let expression = text(&query["expr"]).trim_end_matches(" or vector(0)");
        let expression = expression.replace("$job", "operator").replace("$__rate_interval", "1m");
        let legend =
            query["legendFormat"].as_str().map(|legend| format!(r#""{}":"#, legend.trim_matches(['{', '}'])));
        let parameter: String = form_urlencoded::byte_serialize(expression.as_bytes()).collect();
        until(format!("{expression} has a result"), || {
            prometheus.assert_alive();
            let answer = port.get(&format!("/api/v1/query?query={parameter}"));
            let has_legend = legend.as_ref().is_none_or(|label| answer.contains(label));
            require(answer.contains(r#""value":"#) && has_legend, answer)
        });
    }
}
