//! Names in what the commands print.

/// The end of a message about a name that was not found: the nearest of `known`, or nothing if none is near.
pub fn suggestion(name: &str, known: impl IntoIterator<Item = String>) -> String {
    let scored = known.into_iter().map(|other| (strsim::damerau_levenshtein(name, &other), other));
    let nearest = scored.filter(|(distance, _)| (1..=(name.len() / 3).max(1)).contains(distance)).min();
    nearest.map(|(_, other)| format!("; did you mean {other}?")).unwrap_or_default()
}

/// Names at most `limit`, and counts the others.
pub fn listed(names: &[impl AsRef<str>], limit: usize) -> String {
    let first: Vec<_> = names.iter().take(limit).map(AsRef::as_ref).collect();
    match names.len() - first.len() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

/// As in `target a` and `3 targets (a, b, c)`.
pub fn targets(names: &[impl AsRef<str>], limit: usize) -> String {
    match names {
        [name] => format!("target {}", name.as_ref()),
        _ => format!("{} targets ({})", names.len(), listed(names, limit)),
    }
}

/// Replaces a target's name by `<target>`, so that texts which differ only in that name can be grouped.
pub fn generalised(text: &str, target: Option<&str>) -> String {
    let Some(target) = target else { return text.to_owned() };
    let is_part_of_name = |c: char| c.is_alphanumeric() || c == '-';
    let (mut result, mut end) = (String::new(), 0);
    for (start, _) in text.match_indices(target) {
        if !text[..start].ends_with(is_part_of_name)
            && !text[start + target.len()..].starts_with(is_part_of_name)
        {
            result += &text[end..start];
            result += "<target>";
            end = start + target.len();
        }
    }
    result + &text[end..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_name_is_generalised() {
        assert_eq!(
            generalised("Service t1/t1 t10 at1 t1-b", Some("t1")),
            "Service <target>/<target> t10 at1 t1-b"
        );
    }

    #[test]
    fn only_a_near_name_is_suggested() {
        let known = || ["cert-manager", "issuers", "ingress"].map(str::to_owned);
        assert_eq!(suggestion("isseurs", known()), "; did you mean issuers?");
        assert_eq!(suggestion("certmanager", known()), "; did you mean cert-manager?");
        assert_eq!(suggestion("monitoring", known()), "");
    }
}
