//! What the tests of charts share.

use std::fmt::Display;

use crate::support::*;

/// A Secret whose password is new at each render.
pub const RANDOM_PASSWORD: &str = "
apiVersion: v1
kind: Secret
metadata: {name: password}
stringData: {password: {{ randAlphaNum 24 | quote }}}";

/// A chart `web` with one ConfigMap `main`, whose key has the value `.Values.key`.
pub fn web(version: &str) -> Chart {
    Chart::new("web", version)
        .file("values.yaml", "key: default")
        .file("templates/main.yaml", config_map_template("main", "{{ .Values.key }}"))
}

pub fn config_map_template(name: &str, value: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata:\n  key: '{value}'\n")
}

/// `object` as a template that is a hook. `policy` may be empty.
pub fn hook(object: Value, events: &str, weight: i32, policy: &str) -> String {
    let mut annotations = json!({"helm.sh/hook": events, "helm.sh/hook-weight": weight.to_string()});
    if !policy.is_empty() {
        annotations["helm.sh/hook-delete-policy"] = json!(policy);
    }
    format!("{:#}", object.with(json!({"metadata": {"annotations": annotations}})))
}

/// Waits until a Job of this name is running, and returns its UID.
#[track_caller]
pub fn running_job(api: &Api, name: &str) -> String {
    let job = api.until(&format!("Job/{name}"), |job| job["status"]["conditions"].is_null());
    text(&job["metadata"]["uid"]).to_owned()
}

#[track_caller]
pub fn password(api: &Api) -> String {
    text(&api.until_exists("Secret/password")["data"]["password"]).to_owned()
}

impl Case {
    /// Puts a chart where [`Self::declare_chart`] looks for it.
    pub fn store_chart(&self, chart: &Chart) {
        self.home.apply(chart.config_map("chart"));
    }

    /// A manifest `web`. `helm` is laid over its `spec.helm`, and `spec` over the rest.
    pub fn chart_manifest(&self, helm: impl Display, spec: impl Display) -> Value {
        let helm = json!({"chartFrom": {"configMapRef": {"name": "chart"}}}).with(helm);
        self.manifest("web", &[], json!({"manifests": null, "helm": helm}).to_string())
            .with(json!({"spec": json!({}).with(spec)}))
    }

    pub fn declare_chart(&self, helm: impl Display, spec: impl Display) {
        self.home.apply(self.chart_manifest(helm, spec));
    }

    /// The same for the chart `web` in a repository, with the Secret `login`.
    pub fn declare_remote_chart(&self, repo: &str, version: &str, helm: impl Display) {
        let remote =
            json!({"repo": repo, "chart": "web", "version": version, "secretRef": {"name": "login"}});
        let mut helm = remote.with(helm);
        helm["chartFrom"] = Value::Null;
        self.declare_chart(helm, "");
    }

    /// How often Helm was asked to render since the operator started.
    pub fn renders(&self) -> i64 {
        let count = |result| {
            self.operator.metric(&format!("whenready_renders_total{{result=\"{result}\"}}")).unwrap()
        };
        count("success") + count("failure")
    }

    /// Waits until the operator's namespace has this many Secrets of a kind, such as `render`, for the case.
    #[track_caller]
    pub fn expect_stored(&self, kind: &str, count: usize) {
        let is_counted = |secret: &&Value| {
            secret["type"] == format!("whenready.dev/{kind}")
                && text(&secret["metadata"]["annotations"]["whenready.dev/manifest"]).starts_with(&self.name)
        };
        until(format!("{count} of the kind {kind} are stored"), || {
            let stored = self.home.within("whenready").list("Secret").iter().filter(is_counted).count();
            require(stored == count, stored)
        });
    }

    /// Deletes the ConfigMap `main`, and sees it come back.
    #[track_caller]
    pub fn expect_repair(&self) {
        self.away.delete("ConfigMap/main");
        self.away.until_exists("ConfigMap/main");
    }
}
