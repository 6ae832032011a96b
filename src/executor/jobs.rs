//! Running `TalosJob`s, one at a time, and making those that a schedule asks for.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::machine::config_of;
use super::nodes::BOOT;
use super::tracked::Tracked;
use super::{Cluster, Next, Result, Session, Trouble};
use crate::machineconfig::Config;
use crate::model::metal::{self, Host, JobSpec, JobStatus};
use crate::model::operation::{Action, Step};
use crate::model::run::Phase;
use crate::model::spec::{Recurring, Role};
use crate::model::{CLUSTER_LABEL, Kind};
use crate::talos::machine::apply_request::Mode;

pub(super) type Job = Tracked<JobStatus>;

const SCHEDULED: &str = "varve.dev/scheduled";
const RETRY_BACKUP: jiff::SignedDuration = jiff::SignedDuration::from_mins(10);
/// A job that waited for ever would hold up backups, and whatever might mend the cluster.
const GIVE_UP: jiff::SignedDuration = jiff::SignedDuration::from_mins(30);

pub(super) fn created(job: &Job) -> Timestamp {
    Timestamp::deserialize(&job.object["metadata"]["creationTimestamp"]).unwrap_or_default()
}

enum Restarting<'a> {
    Reboot,
    Rollback,
    With(&'a Config),
}

impl Session<'_> {
    pub(super) async fn run_job(&self) -> Result<Next> {
        let mut jobs: Vec<Job> = self.load(metal::JOB).await?;
        jobs.sort_by_key(created);
        // The planner lifts its finalizer once the job is on record.
        let is_due = |job: &&mut Job| {
            matches!(job.status.state, Phase::Pending | Phase::Running)
                && job.object["metadata"]["finalizers"][0].is_null()
        };
        let Some(job) = jobs.iter_mut().find(is_due) else { return self.schedule(&jobs).await };
        job.status.state = Phase::Running;
        self.save(job).await?;
        let spec = JobSpec::deserialize(&job.object["spec"]).map_err(anyhow::Error::from);
        let is_backup =
            spec.as_ref().is_ok_and(|spec| matches!(spec.step.action, Action::EtcdBackup | Action::ConfigBackup));
        (job.status.state, job.status.message) = match async { self.open().await?.run(&spec?, job).await }.await {
            Ok(message) => (Phase::Succeeded, message),
            Err(Trouble::Wait(why)) if !is_backup => match job.status.stalled.get_or_insert(Timestamp::now()) {
                since if Timestamp::now().duration_since(*since) < GIVE_UP => (Phase::Running, why),
                _ => (Phase::Failed, format!("{why}; gave up after {GIVE_UP:#}")),
            },
            Err(trouble) => (Phase::Failed, trouble.message().into()),
        };
        self.save(job).await?;
        Ok(if job.status.state == Phase::Running { Next::Soon } else { Next::AtOnce })
    }

    /// The last scheduled job of each kind stays, and tells when the next is due.
    async fn schedule(&self, jobs: &[Job]) -> Result<Next> {
        let Some(backups) = self.it.backups.as_ref().filter(|_| self.it.is_current) else { return Ok(Next::Idle) };
        for (action, recurring) in
            [(Action::EtcdBackup, &backups.etcd), (Action::ConfigBackup, &backups.machine_configs)]
        {
            let Some(Recurring { every: Some(every), .. }) = recurring else { continue };
            let last = jobs
                .iter()
                .rfind(|job| job.object.label(SCHEDULED).is_some() && job.object["spec"]["action"] == json!(action));
            let rest = |job: &Job| if job.status.state == Phase::Failed { every.0.min(RETRY_BACKUP) } else { every.0 };
            if last.is_some_and(|job| Timestamp::now().duration_since(created(job)) < rest(job)) {
                continue;
            }
            self.may_act()?;
            let kind = metal::kind(metal::JOB);
            if let Some(last) = last {
                self.api.delete(&Kind::of(&last.object), &last.object.id(), last.object.uid()).await?;
            }
            let labels = json!({CLUSTER_LABEL: self.it.name, SCHEDULED: "true"});
            let metadata =
                json!({"name": format!("{}.{action}", self.it.name), "namespace": self.it.namespace, "labels": labels});
            let spec = JobSpec {
                cluster: self.it.name.clone(),
                step: Step { action, with: Default::default() },
                nodes: Vec::new(),
            };
            self.api
                .create(&json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata, "spec": spec}))
                .await?;
            return Ok(Next::AtOnce);
        }
        Ok(Next::Idle)
    }

    pub(super) async fn note(&self, job: &mut Job, key: String, value: &str) -> Result<()> {
        if job.status.notes.insert(key, value.into()).is_none() {
            job.status.stalled = None;
        }
        self.save(job).await
    }
}

impl Cluster<'_> {
    /// The job's nodes that are not done, each pinned to the machine that first answered for it.
    fn targets(&self, spec: &JobSpec, job: &Job) -> Result<Vec<Host>> {
        let is_done = |name: &str| job.status.notes.contains_key(&format!("done.{name}"));
        if let Some(name) =
            spec.nodes.iter().find(|name| !is_done(name) && self.it.hosts.iter().all(|host| host.name != **name))
        {
            return Err(Trouble::Failed(format!("the cluster has no node `{name}`")));
        }
        let is_meant = |host: &&Host| match spec.step.with.pool.as_deref() {
            _ if !spec.nodes.is_empty() => spec.nodes.contains(&host.name),
            Some("controlPlane") => host.role == Role::ControlPlane,
            pool => pool.is_none() || host.pool.as_deref() == pool,
        };
        let pinned = |host: &Host| Host {
            uuid: host.uuid.clone().or(job.status.notes.get(&format!("uuid.{}", host.name)).cloned()),
            ..host.clone()
        };
        let hosts: Vec<Host> =
            self.it.hosts.iter().filter(is_meant).filter(|host| !is_done(&host.name)).map(pinned).collect();
        if hosts.is_empty() && job.status.notes.is_empty() {
            Err(Trouble::Failed("it has no such node with an address".into()))
        } else {
            Ok(hosts)
        }
    }

    async fn run(&self, spec: &JobSpec, job: &mut Job) -> Result<String> {
        let (mut hosts, action, snapshot) =
            (self.targets(spec, job)?, spec.step.action, spec.step.with.snapshot.as_deref().unwrap_or_default());
        let mut configs = Default::default();
        match action {
            Action::EtcdBackup => return self.back_up_etcd(job).await,
            Action::ConfigBackup => return self.back_up_configs(job).await,
            Action::EtcdRestore => return self.restore_etcd(job, hosts, snapshot).await,
            Action::RotatePki => return self.session.rotate_authorities(job).await,
            Action::ConfigRestore => configs = self.saved_configs(snapshot).await?,
            Action::EtcdDefrag => hosts.retain(|host| host.role == Role::ControlPlane),
            Action::Reset => hosts.reverse(),
            _ => {}
        }
        for host in &hosts {
            let done = match action {
                Action::Reboot => self.restart(job, host, Restarting::Reboot).await,
                Action::Rollback => self.restart(job, host, Restarting::Rollback).await,
                Action::Drain => {
                    async { self.may_act().map(|()| self.workload())?.await?.drain(host, true).await }.await
                }
                Action::EtcdDefrag => self.defragment(host).await,
                Action::Harden => self.harden(host).await,
                Action::ConfigRestore => self.restore_config(job, host, configs.get(&host.name)).await,
                Action::RemoveNode => self.remove_node(job, host).await,
                Action::Reset => self.wipe(job, host).await,
                _ => Err(Trouble::Failed(format!("varve's Talos executor has no `{action}`"))),
            };
            done.map_err(|trouble| trouble.on(host))?;
            job.status.message = format!("{} is done", host.name);
            self.note(job, format!("done.{}", host.name), "").await?;
        }
        let done: Vec<&str> = job.status.notes.keys().filter_map(|key| key.strip_prefix("done.")).collect();
        if matches!(action, Action::RemoveNode | Action::Reset) {
            self.update_machines(&done, |status| (status.removed, status.ready) = (true, false)).await?;
        }
        Ok(format!("done on {}{}", done.join(", "), job.status.notes.get("remark").map_or("", String::as_str)))
    }

    async fn update_machines(&self, names: &[&str], edit: fn(&mut metal::MachineStatus)) -> Result<()> {
        for machine in self.machines().await?.iter_mut().filter(|machine| names.contains(&machine.host().name.as_str()))
        {
            edit(&mut machine.tracked.status);
            self.save(&mut machine.tracked).await?;
        }
        Ok(())
    }

    async fn restart(&self, job: &mut Job, host: &Host, how: Restarting<'_>) -> Result<()> {
        let key = format!("boot.{}", host.name);
        if let (Restarting::Rollback, Some(before)) = (&how, job.status.notes.get(&key)) {
            // A second rollback would undo the first.
            let unknown = |_| Trouble::Failed("it may have been told to roll back, and has not rebooted".into());
            self.until_rebooted(host, before, BOOT).await.map_err(unknown)?;
        }
        let node = self.reach(host).await?;
        let boot_id = node.boot_id().await?;
        if job.status.notes.get(&key).is_none_or(|before| *before == boot_id) {
            self.vacate(host, &node).await?;
            job.status.notes.insert(format!("uuid.{}", host.name), node.uuid().await?);
            self.note(job, key, &boot_id).await?;
            match how {
                Restarting::Reboot => node.reboot().await?,
                Restarting::With(config) => {
                    self.send(&node, config, Mode::Staged).await.map(|()| node.reboot())?.await?
                }
                Restarting::Rollback => {
                    // Otherwise healing would upgrade it again.
                    self.update_machines(&[&host.name], |status| status.rolled_back = true).await?;
                    if let Err(error) = node.rollback().await {
                        self.update_machines(&[&host.name], |status| status.rolled_back = false).await?;
                        return Err(Trouble::Failed(error.message));
                    }
                }
            }
            self.until_rebooted(host, &boot_id, BOOT).await?;
        }
        self.back_in_service(host).await
    }

    /// A member does not answer while it defragments.
    async fn defragment(&self, host: &Host) -> Result<()> {
        let node = self.reach(host).await?;
        self.check_can_spare(host, &node).await?;
        self.may_act()?;
        node.defragment().await?;
        self.until_healthy(host).await
    }

    /// The profile is part of every config, so this puts back whatever of the config has drifted.
    async fn harden(&self, host: &Host) -> Result<()> {
        let mut machines = self.machines().await?;
        let machine = machines
            .iter_mut()
            .find(|machine| machine.host().name == host.name)
            .ok_or(Trouble::Failed("it is not varve's".into()))?;
        let (node, wanted) = (self.reach(host).await?, self.wanted(machine)?);
        if config_of(&node.sight().await?)?.needs_reboot(&wanted) {
            return Err(Trouble::Failed("its config differs in a way that needs a reboot".into()));
        }
        self.send(&node, &wanted, Mode::NoReboot).await?;
        self.until_healthy(host).await
    }

    async fn restore_config(&self, job: &mut Job, host: &Host, saved: Option<&String>) -> Result<()> {
        let saved = Config::parse(saved.ok_or(Trouble::Failed("the backup has no config for it".into()))?)
            .map_err(Trouble::Failed)?;
        let node = self.reach(host).await?;
        let current = config_of(&node.sight().await?)?;
        if current.differences(&saved).iter().any(|path| path.starts_with("machine.ca.")) {
            Err(Trouble::Failed("the backup is from before a rotation, and would lock varve out".into()))
        } else if current.needs_reboot(&saved) || job.status.notes.contains_key(&format!("boot.{}", host.name)) {
            self.restart(job, host, Restarting::With(&saved)).await
        } else {
            self.send(&node, &saved, Mode::NoReboot).await?;
            self.until_healthy(host).await
        }
    }
}
