//! Keys from the real age, and files from the real SOPS.

use std::{fmt::Display, path::PathBuf};

use super::*;

pub struct AgeKey {
    /// As `age-keygen` writes it, with its comments.
    pub file: String,
    pub recipient: String,
}

fn program(name: &str) -> PathBuf {
    installed("sops").join(name)
}

impl AgeKey {
    pub fn new() -> Self {
        Self::generate(&[])
    }

    pub fn post_quantum() -> Self {
        Self::generate(&["-pq"])
    }

    fn generate(arguments: &[&str]) -> Self {
        let file = run(tool(program("age-keygen")).args(arguments), "").success();
        let recipient = run(tool(program("age-keygen")).arg("-y"), &file).success().trim().to_owned();
        Self { file, recipient }
    }

    /// The Secret `keys`.
    pub fn secret(&self) -> Value {
        secret("keys", &[("identity.agekey", &self.file)])
    }

    /// Encrypts YAML as Flux's guide does, which leaves everything but a Secret's values readable.
    pub fn encrypt(&self, plain: impl Display) -> String {
        self.encrypt_as("a.yaml", &["--encrypted-regex", "^(data|stringData)$"], plain)
    }

    /// SOPS takes the format from the file's name.
    pub fn encrypt_as(&self, name: &str, arguments: &[&str], plain: impl Display) -> String {
        self.sops(name, &[&["encrypt", "--age", &self.recipient], arguments].concat(), plain.to_string())
    }

    pub fn encrypt_bytes(&self, plain: &[u8]) -> String {
        self.sops("a.bin", &["encrypt", "--age", &self.recipient], plain)
    }

    /// The rules and the keys are those of a `.sops.yaml`.
    pub fn encrypt_with(&self, rules: &Value, plain: impl Display) -> String {
        let config = scratch("sops").join("config.yaml");
        std::fs::write(&config, json!({"creation_rules": [rules]}).to_string()).unwrap();
        self.sops("a.yaml", &["--config", config.to_str().unwrap(), "encrypt"], plain.to_string())
    }

    pub fn decrypt_as(&self, name: &str, encrypted: &str) -> String {
        self.sops(name, &["decrypt"], encrypted)
    }

    fn sops(&self, name: &str, arguments: &[&str], input: impl AsRef<[u8]>) -> String {
        let mut sops = tool(program("sops"));
        sops.env("SOPS_AGE_KEY", &self.file).args(arguments).args(["--filename-override", name]);
        run(&mut sops, input).success()
    }
}
