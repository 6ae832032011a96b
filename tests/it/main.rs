//! The real binary against real git, etcd and kube-apiserver.

mod support;

mod addons;
mod adopt;
mod api;
mod apply;
mod browser;
mod commands;
mod comment;
mod daemon;
mod docs;
mod drift;
mod editions;
mod faults;
mod format1;
mod git;
mod infrastructure;
mod install;
mod kamaji;
mod machineconfig;
mod metal;
mod metal_import;
mod operations;
mod preview;
mod providers;
mod proxies;
mod resting;
mod rollouts;
mod safety;
mod secrets;
mod structure;
mod telling;
mod trust;
mod vault;
mod viti;
