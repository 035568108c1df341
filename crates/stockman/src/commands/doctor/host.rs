//! What `local` machines and the embedded store need of this host. Nothing is downloaded or changed.

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use stockman_artifacts::{Catalogue, Programs};
use stockman_disk as disk;
use stockman_providers::local::LEAST_FREE_BYTES;

use super::report::{Report, Verdict};
use crate::{
    home::{Home, HomeSettings},
    manager::launch,
    sudo,
};

/// Each node takes about six.
const INOTIFY_FOR_MANY_NODES: u64 = 512;

pub async fn check(home: &Home, report: &mut Report) {
    report.check("disk", free_space(home));
    let cached = home.catalogue().and_then(|catalogue| {
        Ok(Programs::cached(&home.cache, &catalogue, Catalogue::STORE_RELEASE)?)
    });
    match cached {
        Err(error) => report.check("programs", Err(error)),
        Ok(None) => report.add(
            "programs",
            Verdict::Note,
            "not fetched yet, so the kernel was not tried; `stockman artifacts fetch` gets them",
        ),
        Ok(Some(programs)) => {
            report.add("programs", Verdict::Ok, format!("in {}", home.cache.root().display()));
            if sudo::is_root() {
                report.check("kernel", kernel(home, &programs).await);
            } else {
                report.add("kernel", Verdict::Note, "only root can try it; `up` does so too");
            }
        }
    }
    let setting = |name: &str| {
        let text = std::fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/")));
        text.ok()?.trim().parse::<u64>().ok()
    };
    let name = "fs.inotify.max_user_instances";
    if let Some(most) = setting(name).filter(|most| *most < INOTIFY_FOR_MANY_NODES) {
        let fix = "raise it for more than a few nodes on `local`";
        report.add("inotify", Verdict::Note, format!("{name} is {most}; {fix}"));
    }
}

fn free_space(home: &Home) -> Result<String> {
    let free = disk::free_bytes(home.dir())?;
    let place = home.dir().display();
    let least = HumanBytes(LEAST_FREE_BYTES);
    ensure!(
        free >= LEAST_FREE_BYTES,
        "{} free for {place}; free at least {least}",
        HumanBytes(free)
    );
    Ok(format!("{} free for {place}", HumanBytes(free)))
}

async fn kernel(home: &Home, programs: &Programs) -> Result<String> {
    let settings = match home.settings()? {
        Some(settings) => settings,
        None => HomeSettings::draft(&Default::default(), None, &[]).await?,
    };
    launch::check_host(home, &settings, programs).await?;
    Ok("namespaces, cgroups, overlayfs, bridges and NAT work".to_owned())
}
