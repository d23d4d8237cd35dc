//! Names in what the commands print.

/// Above this, a list of names would hide the rest of the output.
const MAX_LISTED: usize = 50;

/// The end of a message about a name that was not found: the nearest of `known`, or nothing if none is near.
pub fn suggestion(name: &str, known: impl IntoIterator<Item = String>) -> String {
    let scored = known.into_iter().map(|other| (strsim::damerau_levenshtein(name, &other), other));
    let nearest = scored.filter(|(distance, _)| (1..=(name.len() / 3).max(1)).contains(distance)).min();
    nearest.map(|(_, other)| format!("; did you mean {other}?")).unwrap_or_default()
}

pub fn listed(names: &[impl AsRef<str>]) -> String {
    let first: Vec<_> = names.iter().take(MAX_LISTED).map(AsRef::as_ref).collect();
    match names.len() - first.len() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

/// As in `target a` and `3 targets (a, b, c)`.
pub fn targets(names: &[impl AsRef<str>]) -> String {
    match names {
        [name] => format!("target {}", name.as_ref()),
        _ => format!("{} targets ({})", names.len(), listed(names)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_near_name_is_suggested() {
        let known = || ["cert-manager", "issuers", "ingress"].map(str::to_owned);
        assert_eq!(suggestion("isseurs", known()), "; did you mean issuers?");
        assert_eq!(suggestion("certmanager", known()), "; did you mean cert-manager?");
        assert_eq!(suggestion("monitoring", known()), "");
    }
}
