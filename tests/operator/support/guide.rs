//! Runs the commands of a page of the manual, as its reader would.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use crate::support::*;

pub struct Guide {
    /// Where the commands run. It has a copy of `examples`.
    pub folder: PathBuf,
}

impl Guide {
    /// Each of `kubeconfigs` is a name and a server's address.
    pub fn new(management: &Server, namespace: &str, kubeconfigs: &[(&str, String)]) -> Self {
        let folder = scratch("guide");
        run(tool("/bin/cp").args(["-r", "examples", "charts"]).arg(&folder), "").success();
        symlink(tool("helm").get_program(), folder.join("helm")).unwrap();
        symlink(BINARY, folder.join("whenready")).unwrap();
        symlink(tool("kubectl").get_program(), folder.join("kubectl")).unwrap();
        for (name, url) in kubeconfigs {
            let content = kubeconfig(url, &json!({"token": OPERATOR_TOKEN}));
            fs::write(folder.join(format!("{name}.kubeconfig")), content.to_string()).unwrap();
        }
        fs::copy(management.kubeconfig_path(), folder.join("config")).unwrap();
        let guide = Self { folder };
        guide.shell(&format!("kubectl config set-context --current --namespace {namespace}"));
        guide
    }

    fn shell(&self, line: &str) -> String {
        let mut command = tool("/bin/sh");
        command.current_dir(&self.folder).env("PATH", &self.folder).env("HOME", &self.folder);
        run(
            command.env("KUBECONFIG", "config").env("REGISTRY", "registry.example.test").args(["-c", line]),
            "",
        )
        .success()
    }

    /// Each line of a `console` block that starts with `$` must succeed. The lines below it, if there are any, are
    /// what it must print, with `…` for any text. `after` is called with each line.
    pub fn follow(&self, page: &str, mut after: impl FnMut(&str)) {
        let text = fs::read_to_string(project_path(page)).unwrap();
        let blocks = text.split("```console").skip(1).map(|rest| rest.split("```").next().unwrap());
        let commands: Vec<_> = blocks.flat_map(|block| block.split("\n$ ").skip(1)).collect();
        assert!(!commands.is_empty());
        for command in commands {
            let (line, expected) = command.split_once('\n').unwrap_or((command, ""));
            let printed = self.shell(line);
            after(line);
            let parts: Vec<_> = expected.trim_end().split('…').map(regex::escape).collect();
            let pattern = regex::Regex::new(&format!("^{}$", parts.join("[^\n]*"))).unwrap();
            assert!(expected.is_empty() || pattern.is_match(printed.trim_end()), "$ {line}\n{printed}");
        }
    }
}
