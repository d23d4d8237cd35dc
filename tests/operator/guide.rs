//! Runs the commands of a page of the manual, as its reader would.

use std::{fs, os::unix::fs::symlink};

use crate::support::*;

/// Each line of a `console` block that starts with `$` must succeed. The lines below it, if there are any, are
/// what it must print, with `…` for any text. Each of `kubeconfigs` is a name and a server's address.
pub fn follow_guide(case: &Case, page: &str, kubeconfigs: &[(&str, String)]) {
    let folder = scratch("guide");
    symlink(project_path("examples"), folder.join("examples")).unwrap();
    symlink(BINARY, folder.join("whenready")).unwrap();
    symlink(tool("kubectl").get_program(), folder.join("kubectl")).unwrap();
    for (name, url) in kubeconfigs {
        let content = kubeconfig(url, &json!({"token": OPERATOR_TOKEN}));
        fs::write(folder.join(format!("{name}.kubeconfig")), content.to_string()).unwrap();
    }
    fs::copy(HOME.server.kubeconfig_path(), folder.join("config")).unwrap();
    let shell = |line: &str| {
        let mut command = tool("/bin/sh");
        command.current_dir(&folder).env("PATH", &folder).env("HOME", &folder).env("KUBECONFIG", "config");
        run(command.args(["-c", line]), "").success()
    };
    shell(&format!("kubectl config set-context --current --namespace {}", case.name));

    let text = fs::read_to_string(project_path(page)).unwrap();
    let blocks = text.split("```console").skip(1).map(|rest| rest.split("```").next().unwrap());
    let commands: Vec<_> = blocks.flat_map(|block| block.split("\n$ ").skip(1)).collect();
    assert!(!commands.is_empty());
    for command in commands {
        let (line, expected) = command.split_once('\n').unwrap_or((command, ""));
        let printed = shell(line);
        let parts: Vec<_> = expected.trim_end().split('…').map(regex::escape).collect();
        let pattern = regex::Regex::new(&format!("^{}$", parts.join("[^\n]*"))).unwrap();
        assert!(expected.is_empty() || pattern.is_match(printed.trim_end()), "$ {line}\n{printed}");
    }
}
