//! Which machines exist. Their records say so, but a record can be away while its machine lives,
//! so the records are checked against the machines' cgroups.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use stockman_disk as disk;

use super::{
    Host, cgroups,
    layout::{MachineDir, MachineRecord, OUTBOUND_CGROUP, ROUTER_CGROUP, TENANTS_CGROUP},
};

#[derive(Default)]
pub struct Survey {
    pub records: Vec<MachineRecord>,
    /// Machines that exist and have no record that can be read: their folders' names, and why.
    pub out_of_sight: BTreeMap<String, String>,
}

impl Survey {
    /// Fails if the machines' folder as a whole is away.
    pub fn take(host: &Host) -> io::Result<Self> {
        Self::with_cgroups(host, cgroups::path(&host.cgroup())?.as_deref())
    }

    fn with_cgroups(host: &Host, home_cgroup: Option<&Path>) -> io::Result<Self> {
        // A record is written before its cgroup is made and removed after it. Reading them in this
        // order therefore never takes a machine that comes or goes for one that is out of sight.
        let groups = home_cgroup.map(machine_cgroups).transpose()?.unwrap_or_default();
        let mut survey = Self::of_folder(host)?;
        for group in groups.into_iter().map(MachineDir) {
            let name = group.name().to_string_lossy().into_owned();
            if survey.has(host, &name) {
                continue;
            }
            let is_detached = host.detached().machine_named(&name).0.exists();
            if !is_detached && cgroups::has_processes(&group.0)? {
                let folder = host.machine_named(&name).0;
                let cause = format!("it runs, but its record in {} is missing", folder.display());
                survey.out_of_sight.insert(name, cause);
            }
        }
        if survey.records.is_empty() {
            host.records_folder().ensure_present()?;
            survey.ensure_all_in_sight()?;
        }
        Ok(survey)
    }

    /// What the folder alone shows.
    pub fn of_folder(host: &Host) -> io::Result<Self> {
        let mut survey = Self::default();
        let entries = disk::optional(fs_err::read_dir(host.records_folder().path))?;
        for entry in entries.into_iter().flatten() {
            let machine = MachineDir(entry?.path());
            if machine.0.is_file() {
                continue;
            }
            let cause = match machine.record() {
                Ok(Some(record)) => {
                    // A folder under any other name is somebody's copy.
                    if host.machine(&record.instance).0 == machine.0 {
                        survey.records.push(record);
                    }
                    continue;
                }
                Ok(None) if machine.has_a_used_disk() || machine.0.is_symlink() => {
                    format!("its record in {} is missing", machine.0.display())
                }
                // Its creation or its removal was cut off.
                Ok(None) => continue,
                Err(error) => error.to_string(),
            };
            survey.out_of_sight.insert(machine.name().to_string_lossy().into_owned(), cause);
        }
        Ok(survey)
    }

    fn has(&self, host: &Host, name: &str) -> bool {
        let is_it =
            |record: &MachineRecord| host.machine(&record.instance).name() == Path::new(name);
        self.out_of_sight.contains_key(name) || self.records.iter().any(is_it)
    }

    pub fn ensure_in_sight(&self, name: &str) -> io::Result<()> {
        let Some(cause) = self.out_of_sight.get(name) else { return Ok(()) };
        Err(io::Error::other(format!(
            "the state of machine {name} is unknown: {cause}; restore its files, or discard the machine by killing its process 1 and removing its folder"
        )))
    }

    pub fn ensure_all_in_sight(&self) -> io::Result<()> {
        self.out_of_sight.keys().try_for_each(|name| self.ensure_in_sight(name))
    }
}

fn machine_cgroups(home: &Path) -> io::Result<Vec<PathBuf>> {
    let mut groups = cgroups::children(home)?;
    let others = [ROUTER_CGROUP, OUTBOUND_CGROUP, TENANTS_CGROUP];
    groups.retain(|group| !others.iter().any(|other| group.ends_with(other)));
    for tenant in cgroups::children(&home.join(TENANTS_CGROUP))? {
        groups.extend(cgroups::children(&tenant)?);
    }
    Ok(groups)
}

#[cfg(test)]
mod tests {
    use std::{fs, sync::Arc};

    use stockman_api::Instance;

    use super::*;
    use crate::{
        Provider,
        local::{Local, provider::LocalSite},
        records_folder::RecordsFolder,
        testing::{host, machine_id, order, site},
    };

    /// A home with two machines that are not booted, and plain folders in place of their cgroups.
    struct Home {
        dir: tempfile::TempDir,
        local: Arc<Local>,
        provider: LocalSite,
        machines: [Instance; 2],
    }

    impl Home {
        async fn new() -> Self {
            let dir = tempfile::tempdir().unwrap();
            let local = Arc::new(Local::new(host(dir.path())));
            let provider = LocalSite { local: local.clone(), site: site("local") };
            let first = local.register(&site("local"), order("a")).await.unwrap();
            let second = local.register(&site("local"), order("b")).await.unwrap();
            Self { dir, local, provider, machines: [first, second] }
        }

        fn folder(&self, index: usize) -> PathBuf {
            self.local.host.machine(&self.machines[index]).0
        }

        fn set_processes(&self, index: usize, pids: &str) {
            let name = self.folder(index).file_name().unwrap().to_owned();
            let group = self.dir.path().join("cgroups").join(name).join("init");
            disk::write(&group.join("cgroup.procs"), pids).unwrap();
        }

        fn survey(&self) -> io::Result<Survey> {
            Survey::with_cgroups(&self.local.host, Some(&self.dir.path().join("cgroups")))
        }
    }

    #[tokio::test]
    async fn a_folder_that_is_away_is_no_empty_site_and_is_not_made_afresh() {
        for (moved, leaves_a_mount_point) in
            [("local/machines", false), ("local/machines", true), ("local", false), ("local", true)]
        {
            let home = Home::new().await;
            let site = site("local");
            let path = home.dir.path().join("home").join(moved);
            let away = home.dir.path().join("away");
            fs::rename(&path, &away).unwrap();
            if leaves_a_mount_point {
                fs::create_dir(&path).unwrap();
            }
            let local = &home.local;
            let first = &home.machines[0];
            let faults = [
                home.provider.list().await.unwrap_err(),
                home.provider.look_up(&machine_id("a")).await.unwrap_err(),
                local.register(&site, order("c")).await.unwrap_err(),
                home.provider.start(first).await.unwrap_err(),
                home.provider.delete(first).await.unwrap_err(),
                home.provider.release(first).await.unwrap_err(),
                home.provider.retag(first, first.owner.store.clone()).await.unwrap_err(),
            ];
            for fault in faults {
                assert!(fault.message.contains("put it back"), "{moved}: {fault}");
            }
            let made = fs::read_dir(&path).ok().map(Iterator::count);
            assert_eq!(made, leaves_a_mount_point.then_some(0), "{moved}");

            fs::rename(&away, &path).unwrap();
            assert_eq!(home.provider.list().await.unwrap().len(), 2);
        }
    }

    #[tokio::test]
    async fn a_home_with_no_marker_opens_and_its_cgroups_show_that_its_folder_is_away() {
        let home = Home::new().await;
        let folder = home.local.host.records_folder();
        let unmark = || {
            disk::remove(&folder.marker()).unwrap();
            RecordsFolder::forget_all(&home.local.host.dir).unwrap();
        };
        unmark();
        assert_eq!(home.provider.list().await.unwrap().len(), 2);
        assert!(folder.marker().exists());

        unmark();
        home.set_processes(0, "7\n");
        fs::rename(&folder.path, home.dir.path().join("away")).unwrap();
        assert!(home.survey().err().unwrap().to_string().contains("it runs"));
    }

    #[tokio::test]
    async fn a_machine_with_no_folder_is_absent_only_once_its_processes_have_ended() {
        let home = Home::new().await;
        home.set_processes(0, "7\n");
        fs::rename(home.folder(0), home.dir.path().join("away")).unwrap();
        let survey = home.survey().unwrap();
        assert_eq!((survey.records.len(), survey.out_of_sight.len()), (1, 1));

        home.set_processes(0, "");
        assert!(home.survey().unwrap().out_of_sight.is_empty());
        let next = home.local.register(&site("local"), order("c")).await.unwrap();
        assert_ne!(next.address, home.machines[0].address, "the folder may yet come back");
    }

    #[tokio::test]
    async fn a_machine_in_a_tenants_cgroup_is_seen_to_run_while_its_folder_is_away() {
        let home = Home::new().await;
        let tenant = home.dir.path().join("cgroups/tenants/tenant-acme");
        let group = tenant.join(home.folder(0).file_name().unwrap());
        disk::write(&group.join("cgroup.procs"), "7\n").unwrap();
        assert!(home.survey().unwrap().out_of_sight.is_empty());
        fs::rename(home.folder(0), home.dir.path().join("away")).unwrap();
        assert_eq!(home.survey().unwrap().out_of_sight.len(), 1);
    }

    #[tokio::test]
    async fn a_damaged_or_missing_record_stops_only_its_own_machine() {
        for is_missing in [false, true] {
            let home = Home::new().await;
            let site = site("local");
            let local = &home.local;
            let record = home.folder(0).join("instance.json");
            fs::write(home.folder(0).join("running.lock"), "").unwrap();
            fs::write(&record, "{").unwrap();
            if is_missing {
                fs::remove_file(&record).unwrap();
            }
            home.provider.look_up(&machine_id("a")).await.unwrap_err();
            local.register(&site, order("a")).await.unwrap_err();
            home.provider.delete(&home.machines[0]).await.unwrap_err();
            assert!(home.folder(0).join("root").exists());

            assert_eq!(home.provider.list().await.unwrap(), home.machines[1..]);
            let next = local.register(&site, order("c")).await.unwrap();
            assert!(home.machines.iter().all(|machine| machine.address != next.address));
        }
    }

    #[tokio::test]
    async fn a_copy_of_a_machines_folder_is_no_machine() {
        let home = Home::new().await;
        let record = fs::read(home.folder(0).join("instance.json")).unwrap();
        disk::write(&home.folder(0).with_extension("bak").join("instance.json"), record).unwrap();
        fs::write(home.folder(0).with_file_name("notes.txt"), "").unwrap();
        let survey = home.survey().unwrap();
        assert_eq!((survey.records.len(), survey.out_of_sight.len()), (2, 0));
    }
}
