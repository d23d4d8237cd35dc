//! Random edits, moves, deletions, outages and kills, checked against a model of what should be where.
//! The model tracks UIDs, so it also sees an object that was wrongly deleted and created again.
//! Beside them, one manifest for each target patches some of the objects, and another wants some to be absent.
//!
//! `KILLS=200 SEED=7 cargo test --test operator model` makes it a long run.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::support::{rollouts::*, *};

const MANIFESTS: usize = 4;
const NAMES: usize = 12;
const TARGETS: [&str; 2] = ["prod", "second"];
const KILLS_PER_CHECK: usize = 10;

struct Model {
    case: Case,
    second: Proxy,
    random: fastrand::Rng,
    /// Each manifest's target and objects.
    manifests: BTreeMap<usize, (usize, BTreeSet<usize>)>,
    /// Each object's value, which is the same in all manifests that list it.
    values: [u32; NAMES],
    /// Names are not used again, because a deletion may still be running.
    next_manifest: usize,
    /// The objects that must not be deleted and created again, each with its UID once it was seen.
    uids: BTreeMap<Placement, Option<String>>,
    /// The objects that no manifest wanted at some time since the last check. A prune may be under way.
    released: BTreeSet<Placement>,
}

/// The index of a target, and the number of an object.
type Placement = (usize, usize);

impl Model {
    fn clusters(&self) -> [&Api; 2] {
        [&self.case.away, &self.case.home]
    }

    fn wanted(&self) -> BTreeSet<Placement> {
        self.manifests.values().flat_map(|(side, names)| names.iter().map(|name| (*side, *name))).collect()
    }

    /// Brings the list of objects that must keep their UID in line with the manifests.
    fn follow_manifests(&mut self) {
        let wanted = self.wanted();
        self.released.extend(self.uids.keys().filter(|placement| !wanted.contains(placement)));
        self.uids.retain(|placement, _| wanted.contains(placement));
        for placement in wanted.difference(&self.released) {
            self.uids.entry(*placement).or_default();
        }
    }

    /// An object that was wanted all along still has the UID that it was first seen with.
    fn check_uids(&mut self) {
        let live = self.clusters().map(|cluster| cluster.list("ConfigMap"));
        for ((side, name), known) in &mut self.uids {
            let found = live[*side].iter().find(|object| object["metadata"]["name"] == format!("o{name}"));
            let uid = found.map(|object| text(&object["metadata"]["uid"]).to_owned());
            assert!(known.is_none() || *known == uid, "o{name} was deleted from {}", TARGETS[*side]);
            *known = uid;
        }
    }

    fn write(&self, manifest: usize) {
        let (target, names) = &self.manifests[&manifest];
        let objects: Vec<_> =
            names.iter().map(|n| config_map(&format!("o{n}"), &self.values[*n].to_string())).collect();
        let rollout = (manifest % 2 == 1).then(|| json!({"maxConcurrent": 1}));
        self.case.declare(
            &format!("m{manifest}"),
            &objects,
            json!({"targetRef": {"name": TARGETS[*target]}, "deletionTimeout": "1h", "rollout": rollout, "removalLimit": {"objects": "100%"}}),
        );
    }

    /// Declares the manifests that patch and remove objects. They stay for the whole run.
    fn declare_modes(&self) {
        for target in TARGETS {
            let in_mode = |mode, names: &[&str], data: &str| -> Vec<_> {
                names
                    .iter()
                    .map(|name| annotated(object("v1", "ConfigMap", name).with(data), "mode", mode))
                    .collect()
            };
            let spec = json!({"targetRef": {"name": target}});
            let patches = in_mode("Patch", &["o0", "o1", "o2", "foreign", "never"], "data: {patched: 'yes'}");
            self.case.declare(&format!("patch-{target}"), &patches, &spec);
            self.case.declare(
                &format!("absent-{target}"),
                &in_mode("Absent", &["o3", "o4", "o5", "weed"], ""),
                &spec,
            );
        }
    }

    fn edit(&mut self, manifest: usize, change: impl FnOnce(&mut (usize, BTreeSet<usize>))) {
        change(self.manifests.get_mut(&manifest).unwrap());
        self.write(manifest);
    }

    fn step(&mut self) {
        while self.manifests.len() < MANIFESTS {
            let names = (0..NAMES).filter(|_| self.random.u8(..4) == 0).collect();
            self.manifests.insert(self.next_manifest, (self.random.usize(..2), names));
            self.write(self.next_manifest);
            self.next_manifest += 1;
        }
        self.follow_manifests();
        let mut pick = || *self.manifests.keys().nth(self.random.usize(..MANIFESTS)).unwrap();
        let (one, other, name, side) = (pick(), pick(), self.random.usize(..NAMES), self.random.usize(..2));
        match self.random.u8(..18) {
            0..=3 => self.edit(one, |(_, names)| _ = names.insert(name)),
            4..=5 => self.edit(one, |(_, names)| _ = names.pop_first()),
            6..=7 => {
                let moved = self.manifests[&one].1.last().copied().unwrap_or(name);
                self.edit(one, |(_, names)| _ = names.remove(&moved));
                self.edit(other, |(_, names)| _ = names.insert(moved));
            }
            8..=9 => {
                self.values[name] += 1;
                self.manifests.keys().for_each(|manifest| self.write(*manifest));
            }
            10 => self.edit(one, |(target, _)| *target = 1 - *target),
            11 => {
                self.manifests.remove(&one);
                self.case.home.delete(&format!("ManagedManifest/m{one}"));
            }
            12 => {
                let delivery = self.random.choice(self.case.home.list("Delivery"));
                delivery.map(|delivery| {
                    self.case.home.request("DELETE", &self.case.home.path_of(&delivery), &Value::Null)
                });
            }
            13 => {
                let cluster = self.clusters()[side];
                cluster.request("DELETE", &cluster.path(&format!("ConfigMap/o{name}")), &Value::Null).ok();
                self.uids.remove(&(side, name));
            }
            14 => drop(self.clusters()[side].apply(config_map("weed", ""))),
            15 => {
                // Only its owner deletes it, so this must find it.
                self.clusters()[side].delete("ConfigMap/foreign");
                self.clusters()[side].apply(config_map("foreign", ""));
            }
            _ => {
                let mode = if self.random.u8(..3) == 0 { Mode::Down } else { Mode::Open };
                [&mut self.case.proxy, &mut self.second][side].set(mode);
            }
        }
        self.follow_manifests();
    }

    fn check(&mut self) {
        self.case.proxy.set(Mode::Open);
        self.second.set(Mode::Open);
        until("each target holds what the manifests say", || {
            let mut manifests = self.case.home.list("ManagedManifest");
            let all = manifests.len();
            manifests.retain(|manifest| text(&manifest["metadata"]["name"]).starts_with('m'));
            let is_settled = manifests.iter().all(|manifest| has_reason(manifest, "Ready"))
                && manifests.len() == self.manifests.len();
            require(is_settled, json!(manifests))?;
            require(self.case.home.list("Delivery").len() == all, self.case.home.get("Delivery"))?;
            for (side, cluster) in self.clusters().into_iter().enumerate() {
                let names = self
                    .manifests
                    .values()
                    .filter(|(target, _)| *target == side)
                    .flat_map(|(_, names)| names);
                let wanted: BTreeMap<_, _> =
                    names.map(|n| (format!("o{n}"), format!("{} created", self.values[*n]))).collect();
                let all = cluster.list("ConfigMap");
                let found = all.iter().map(|object| {
                    (
                        text(&object["metadata"]["name"]).to_owned(),
                        format!("{} {}", text(&object["data"]["key"]), origin(object)),
                    )
                });
                let found: BTreeMap<_, _> = found.filter(|(name, _)| name.starts_with('o')).collect();
                require(found == wanted, format!("{} has {found:?}, not {wanted:?}", TARGETS[side]))?;
                let is_patched =
                    |name: &str| cluster.get(&format!("ConfigMap/{name}"))["data"]["patched"] == "yes";
                let patched = ["o0", "o1", "o2"].into_iter().filter(|name| wanted.contains_key(*name));
                require(patched.chain(["foreign"]).all(is_patched), "a patch is missing")?;
                require(cluster.try_get("ConfigMap/weed").is_none(), "an absent object is there")?;
                assert!(cluster.try_get("ConfigMap/never").is_none(), "a patch has created its object");
            }
            Ok(())
        });
        self.released.clear();
        self.follow_manifests();
        self.check_uids();
    }
}

fn kills() -> usize {
    std::env::var("KILLS").map_or(2 * KILLS_PER_CHECK, |kills| kills.parse().unwrap())
}

#[test]
fn after_random_changes_outages_and_kills_each_target_holds_exactly_what_the_manifests_say() {
    let kills = kills();
    let (case, second) = (Case::with_full_grace(), Proxy::new(&HOME.server, Mode::Open));
    case.home.apply(credentials("second", &second.url()));
    case.home.apply(target("second"));
    let random = fastrand::Rng::with_seed(seed());
    let mut model = Model {
        case,
        second,
        random,
        manifests: BTreeMap::new(),
        values: [0; NAMES],
        next_manifest: 0,
        uids: BTreeMap::new(),
        released: BTreeSet::new(),
    };

    model.declare_modes();
    model.clusters().iter().for_each(|cluster| drop(cluster.apply(config_map("foreign", ""))));
    let lookalike = config_map("lookalike", "").with("metadata: {labels: {whenready.dev/managed: created}}");
    let bystanders = model
        .clusters()
        .map(|cluster| [cluster.apply(config_map("bystander", "")), cluster.apply(&lookalike)]);
    for kill in 1..=kills {
        for _ in 0..model.random.usize(1..4) {
            model.step();
        }
        // This sleep waits for no condition. It picks when the kill happens: in an apply or around a prune.
        let pause =
            if model.random.u8(..8) == 0 { model.random.u64(4950..5150) } else { model.random.u64(..200) };
        std::thread::sleep(Duration::from_millis(pause));
        model.case.operator.restart();
        model.check_uids();
        if kill % KILLS_PER_CHECK == 0 || kill == kills {
            model.check();
        }
    }
    let now = model
        .clusters()
        .map(|cluster| [cluster.get("ConfigMap/bystander"), cluster.get("ConfigMap/lookalike")]);
    assert_eq!(now, bystanders);
}

/// Follows every change on the targets of a rollout. Their values are `slow0`, `slow1` and so on.
#[derive(Default)]
struct StageChecker {
    /// Each target's value, and whether it has become Ready on that.
    states: BTreeMap<String, (usize, bool)>,
    ready_in_staging: BTreeSet<usize>,
}

impl StageChecker {
    fn observe(&mut self, event: &Value) {
        let (name, data) = (text(&event["object"]["metadata"]["name"]), &event["object"]["data"]);
        assert_ne!(event["type"], "DELETED", "{name}");
        let value: usize = text(&data["key"]).trim_start_matches("slow").parse().unwrap();
        let is_ready = data["done"] == data["key"];
        let last = self.states.insert(name.to_owned(), (value, is_ready));
        assert!(last.is_none_or(|(last, _)| last <= value), "{name} went back to {value}");
        if name.starts_with('s') {
            self.ready_in_staging.extend(is_ready.then_some(value));
            return;
        }
        assert!(self.ready_in_staging.contains(&value), "{name} got {value} before staging had passed");
        let updating =
            self.states.iter().filter(|(name, state)| name.starts_with('p') && **state == (value, false));
        assert!(updating.count() <= 1, "more than maxConcurrent: {:?}", self.states);
    }
}

#[test]
fn through_random_edits_outages_and_kills_a_rollout_keeps_its_order_and_its_limit_and_finishes() {
    const NAMES: [&str; 5] = ["p1", "p2", "p3", "s1", "s2"];
    let (mut fleet, mut random) = (Fleet::of(Case::bare(), &NAMES), fastrand::Rng::with_seed(seed()));
    let (events, mut checker) = (fleet.away.watch("ConfigMap"), StageChecker::default());
    let spec = stages("soak: 200ms", "maxConcurrent: 1", "timeout: 1h");
    let finish = |fleet: &Fleet, name: &str| {
        if fleet.away.try_get(&format!("ConfigMap/{name}")).is_some() {
            fleet.finish(name);
        }
    };
    let mut newest = 0;
    fleet.edit("slow0", &spec);
    for kill in 1..=kills() {
        for _ in 0..random.usize(2..10) {
            let name = NAMES[random.usize(..NAMES.len())];
            match random.u8(..24) {
                0 => {
                    newest += 1;
                    fleet.edit(&format!("slow{newest}"), &spec);
                }
                1 => fleet.set_mode(name, Mode::Down),
                2..=7 => fleet.set_mode(name, Mode::Open),
                _ => finish(&fleet, name),
            }
            // This sleep waits for no condition. It picks how far the operator gets.
            std::thread::sleep(Duration::from_millis(random.u64(..150)));
        }
        fleet.case.operator.restart();
        if kill % KILLS_PER_CHECK == 0 || kill == kills() {
            NAMES.iter().for_each(|name| fleet.set_mode(name, Mode::Open));
            let wanted = vec![format!("slow{newest}"); NAMES.len()].join(" ");
            until("the rollout finishes", || {
                NAMES.iter().for_each(|name| finish(&fleet, name));
                let manifest = fleet.home.get("ManagedManifest/m");
                require(has_reason(&manifest, "Ready") && fleet.values() == wanted, &manifest["status"])
            });
            newest += 1;
            fleet.edit(&format!("slow{newest}"), &spec);
        }
        events.try_iter().for_each(|(_, event)| checker.observe(&event));
    }
    assert_eq!(checker.states.len(), NAMES.len());
}
