//! Shows that a process is alive, by a lock that the kernel drops when it ends.
//!
//! Unlike a pid file, this is never stale, even after a reboot.

use std::{fs::File, io, path::PathBuf, time::Duration};

use jiff::Timestamp;
use nix::{
    errno::Errno,
    fcntl::{FcntlArg, fcntl},
    libc,
};
use stockman_disk as disk;

use crate::process::Handle;

#[derive(Clone, Debug)]
pub struct Presence(pub PathBuf);

fn whole_file() -> libc::flock {
    libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    }
}

impl Presence {
    /// `None` when another process holds it. The holder must not open the file a second time,
    /// since closing any copy drops the lock.
    pub fn claim(&self) -> io::Result<Option<File>> {
        let file: File = fs_err::OpenOptions::new().create(true).append(true).open(&self.0)?.into();
        disk::hand_over(&self.0)?;
        if self.holder_of(&file)?.is_none() {
            // Before the lock is taken, so that no reader pairs this run with the last one's time.
            file.set_modified(std::time::SystemTime::now())?;
        }
        match fcntl(&file, FcntlArg::F_SETLK(&whole_file())) {
            Ok(_) => Ok(Some(file)),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// The holder's pid, as the caller sees it.
    pub fn holder(&self) -> io::Result<Option<i32>> {
        disk::optional(fs_err::File::open(&self.0))?
            .map_or(Ok(None), |file| self.holder_of(file.file()))
    }

    fn holder_of(&self, file: &File) -> io::Result<Option<i32>> {
        let mut lock = whole_file();
        fcntl(file, FcntlArg::F_GETLK(&mut lock))?;
        Ok((i32::from(lock.l_type) != libc::F_UNLCK).then_some(lock.l_pid))
    }

    pub fn since(&self) -> io::Result<Timestamp> {
        fs_err::metadata(&self.0)?.modified()?.try_into().map_err(io::Error::other)
    }

    /// Ends the holder, if there is one.
    pub async fn stop(&self, grace: Duration) -> io::Result<()> {
        while let Some(pid) = self.holder()? {
            if pid <= 0 {
                let message = format!(
                    "{} is held from another pid namespace; run this there",
                    self.0.display()
                );
                return Err(io::Error::other(message));
            }
            // Asked again once the process is pinned, in case its pid has just been reused.
            if let Some(process) = Handle::open(pid)?
                && self.holder()? == Some(pid)
            {
                process.stop(grace).await?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    const LOCK_VARIABLE: &str = "STOCKMAN_TEST_LOCK";

    /// A process never sees its own lock, so this test runs a copy of itself as the holder.
    #[tokio::test]
    async fn a_claim_lasts_as_long_as_its_process() {
        if let Some(path) = std::env::var_os(LOCK_VARIABLE) {
            let _claim = Presence(path.into()).claim().unwrap().unwrap();
            io::stdin().read_line(&mut String::new()).unwrap();
            return;
        }
        let folder = tempfile::tempdir().unwrap();
        let presence = Presence(folder.path().join("running.lock"));
        assert_eq!(presence.holder().unwrap(), None);
        File::create(&presence.0).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();

        let mut holder = Command::new(std::env::current_exe().unwrap())
            .arg("a_claim_lasts_as_long_as_its_process")
            .env(LOCK_VARIABLE, &presence.0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        while presence.holder().unwrap().is_none() {
            assert_eq!(holder.try_wait().unwrap(), None);
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        assert_eq!(presence.holder().unwrap(), Some(holder.id().cast_signed()));
        let since = presence.since().unwrap();
        assert!(since > Timestamp::UNIX_EPOCH);
        assert!(presence.claim().unwrap().is_none());
        assert_eq!(presence.since().unwrap(), since);

        presence.stop(Duration::from_secs(30)).await.unwrap();
        assert!(presence.claim().unwrap().is_some());
        // Stopping it has reaped it already.
        holder.wait().ok();
    }
}
