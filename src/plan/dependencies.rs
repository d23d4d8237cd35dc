//! Cycles among `dependsOn`.

use std::collections::{HashMap, VecDeque};

use crate::api::Blocker;

pub fn check(start: &str, depends_on: impl FnMut(&str) -> Vec<String>) -> Result<(), Blocker> {
    cycle(start, depends_on).map_or(Ok(()), |path| {
        Err(Blocker::invalid(format!("spec.dependsOn: a cycle: {}", path.join(" → "))))
    })
}

/// The shortest way from `start` back to itself, both ends included.
fn cycle(start: &str, mut depends_on: impl FnMut(&str) -> Vec<String>) -> Option<Vec<String>> {
    let mut reached_from = HashMap::<String, String>::new();
    let mut queue = VecDeque::from([start.to_owned()]);
    while let Some(name) = queue.pop_front() {
        for next in depends_on(&name) {
            if next == start {
                let mut path: Vec<_> =
                    std::iter::successors(Some(&name), |n| reached_from.get(*n)).cloned().collect();
                path.reverse();
                path.push(next);
                return Some(path);
            }
            if !reached_from.contains_key(&next) {
                reached_from.insert(next.clone(), name.clone());
                queue.push_back(next);
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(start: &str, edges: &[&str]) -> Option<String> {
        let next =
            |name: &str| edges.iter().filter_map(|e| e.strip_prefix(name)).map(str::to_owned).collect();
        cycle(start, next).map(|path| path.concat())
    }

    #[test]
    fn only_a_way_back_to_the_start_is_its_cycle() {
        assert_eq!(find("a", &["ab", "bc", "ca"]).as_deref(), Some("abca"));
        assert_eq!(find("a", &["aa"]).as_deref(), Some("aa"));
        assert_eq!(find("a", &["ab", "ac", "bd", "cd"]), None);
        assert_eq!(find("a", &["ab", "bc", "cb"]), None);
    }
}
