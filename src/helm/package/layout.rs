//! What each file in a chart's archive is to Helm.

/// Helm refuses a chart that has a larger file.
pub const MAX_FILE_BYTES: usize = 5 << 20;
pub const MAX_SUBCHART_DEPTH: usize = 8;
/// What a file is to Helm, going by its path in the archive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Metadata,
    Values,
    Schema,
    Template,
    Crd,
    /// A dependency that is an archive of its own.
    Subchart,
    Other,
}

impl Role {
    #[expect(clippy::case_sensitive_file_extension_comparisons, reason = "Helm compares it this way")]
    pub fn of(path: &str) -> Self {
        let parts: Vec<_> = path.split('/').skip(1).collect();
        let mut parts = parts.as_slice();
        while let ["charts", _, inside @ ..] = parts
            && !inside.is_empty()
        {
            parts = inside;
        }
        match parts {
            ["Chart.yaml" | "requirements.yaml"] => Self::Metadata,
            ["values.yaml"] => Self::Values,
            ["values.schema.json"] => Self::Schema,
            ["templates", ..] => Self::Template,
            ["crds", ..] => Self::Crd,
            ["charts", name] if name.ends_with(".tgz") => Self::Subchart,
            _ => Self::Other,
        }
    }
}
