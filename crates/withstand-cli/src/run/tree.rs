//! The processes that an attempt has started.
//!
//! They stay in this process's group, so that they can use the terminal. They are found by descent
//! instead, which also finds one that has left the group. On Linux, orphans are handed to this
//! process, so none escapes.

use std::collections::{HashMap, HashSet};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process, wait};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

pub fn adopt_orphans() -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    Ok(())
}

/// Collects the children that have ended. Returns whether any child is left.
pub fn reap(mut ended: impl FnMut(Pid, WaitStatus)) -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => ended(pid, status),
            Err(Errno::INTR) => {}
            other => return other.is_ok(),
        }
    }
}

pub struct Tree {
    /// Those that were there before: the shell's helpers, or a daemon that a clean-up started.
    spared: HashSet<u32>,
}

impl Tree {
    /// Call before the attempt starts.
    pub fn new() -> Self {
        let everything = Self { spared: HashSet::new() };
        if reap(|_, _| ()) {
            Self { spared: everything.members().into_iter().collect() }
        } else {
            everything
        }
    }

    /// Parents come before their children. Zombies are included, since one whose first
    /// thread has ended may still have others.
    pub fn members(&self) -> Vec<u32> {
        // If none can be listed, the caller finds that they will not end, and says so.
        let Ok(mut system) = System::new() else { return Vec::new() };
        let only_ids = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, only_ids);
        let mut children = HashMap::<u32, Vec<u32>>::new();
        for (pid, process) in system.processes() {
            if let Some(parent) = process.parent() {
                children.entry(parent.as_u32()).or_default().push(pid.as_u32());
            }
        }
        let (mut members, mut parents) = (Vec::new(), vec![std::process::id()]);
        while let Some(parent) = parents.pop() {
            let found = children.remove(&parent).unwrap_or_default();
            for pid in found.into_iter().filter(|pid| !self.spared.contains(pid)) {
                members.push(pid);
                parents.push(pid);
            }
        }
        members
    }

    pub fn spares_any(&self) -> bool {
        !self.spared.is_empty()
    }

    /// The processes are stopped meanwhile, so that all get the signal at one moment. Otherwise a
    /// script could go on to its next line when its child ends, or take a cut pipe for whole.
    pub fn signal(&self, signal: Signal, include: impl Fn(Pid) -> bool) {
        let members = self.members().into_iter().filter_map(|pid| Pid::from_raw(pid as i32));
        let members: Vec<_> = members.filter(|pid| include(*pid)).collect();
        // A process may have ended since it was listed.
        let send = |pid: &Pid, signal| _ = kill_process(*pid, signal);
        members.iter().for_each(|pid| send(pid, Signal::STOP));
        members.iter().for_each(|pid| send(pid, signal));
        // Children first, so that no parent finds one stopped.
        members.iter().rev().for_each(|pid| send(pid, Signal::CONT));
    }
}
