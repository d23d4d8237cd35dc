//! One manifest on many targets, and rollouts.

mod how_to;
mod namespaces;
mod notifications;
mod overrides;
mod rollout_commands;
mod rollout_dependencies;
mod rollout_faults;
mod rollout_revisions;
mod rollout_stages;
mod selection;
mod sharing;
mod windows;
