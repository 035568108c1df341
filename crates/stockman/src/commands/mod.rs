//! One module for each command.

mod access;
mod adopt;
mod apply;
mod artifacts;
mod backup;
mod console;
mod convert;
mod delete;
mod detach;
mod doctor;
pub mod down;
mod effective;
mod get;
mod hibernation;
mod image;
mod kubeconfig;
mod logs;
mod machines;
mod manual;
mod plan;
mod restore;
mod rollout;
mod rotate;
mod scale;
mod shell;
mod site;
mod site_boot;
mod site_init;
mod status;
mod stop;
mod token;
mod up;
mod up_provider;
mod upgrade;
mod why;

use std::process::ExitCode;

use anyhow::Result;

use crate::{
    cli::{Artifacts, Backup, Cli, Command, Image, Restore, Site},
    home::Home,
    manager,
};

pub async fn run(cli: Cli) -> Result<ExitCode> {
    let home = || Home::locate(cli.home, cli.cache);
    let done = match cli.command {
        Command::Agent => match stockman_agent::run().await? {},
        Command::Launch(asked) => manager::launch::launch(&home()?, &asked).await,
        Command::Serve(args) => manager::serve(&home()?, args).await,
        Command::Up(args) => up::up(&home()?, args).await,
        Command::Stop => stop::stop(&home()?).await,
        Command::Down(args) => down::down(&home()?, args).await,
        Command::Status(args) => status::status(&home()?, args).await,
        Command::Console(args) => console::console(&home()?, args).await,
        Command::Doctor(args) => doctor::doctor(&home()?, args).await,
        Command::Completions { shell } => manual::completions(shell),
        Command::Man { folder } => manual::man(&folder),
        Command::Apply(args) => apply::apply(&home()?, args).await,
        Command::Plan(args) => return plan::plan(&home()?, args).await,
        Command::Why(args) => why::why(&home()?, args).await,
        Command::Pause(selection) => rollout::pause(&home()?, selection).await,
        Command::Resume(args) => rollout::resume(&home()?, args).await,
        Command::Undo(args) => rollout::undo(&home()?, args).await,
        Command::Reboot(args) => machines::reboot(&home()?, args).await,
        Command::Replace(args) => machines::replace(&home()?, args).await,
        Command::Adopt(args) => adopt::adopt(&home()?, args).await,
        Command::Upgrade(args) => upgrade::upgrade(&home()?, args).await,
        Command::Hibernate(args) => hibernation::hibernate(&home()?, args).await,
        Command::Wake(args) => hibernation::wake(&home()?, args).await,
        Command::Rotate(args) => rotate::rotate(&home()?, args).await,
        Command::Detach(args) => detach::detach(&home()?, args).await,
        Command::Renew => detach::renew(),
        Command::Backup(Backup::Create(args)) => backup::create(&home()?, args).await,
        Command::Backup(Backup::List { output }) => backup::list(&home()?, output).await,
        Command::Backup(Backup::Verify(args)) => backup::verify(&home()?, args).await,
        Command::Backup(Backup::Key { rotate }) => backup::key(&home()?, rotate).await,
        Command::Restore(Restore::Cluster(args)) => restore::cluster(&home()?, args).await,
        Command::Restore(Restore::Store(args)) => restore::store(&home()?, args).await,
        Command::Kubeconfig(args) if args.emergency && !args.admin => {
            kubeconfig::emergency_for_machine(&args)
        }
        Command::Convert(args) => convert::convert(&args),
        Command::Get(args) => get::get(&home()?, args).await,
        Command::Scale(args) => scale::scale(&home()?, args).await,
        Command::Delete(args) => delete::delete(&home()?, args).await,
        Command::Kubeconfig(args) => kubeconfig::kubeconfig(&home()?, args).await,
        Command::Access(command) => access::access(&home()?, command).await,
        Command::Site(Site::Init(args)) => site_init::init(*args).await,
        Command::Site(Site::Check { name, boot, output }) => {
            site::check(&home()?, &name, boot, output).await
        }
        Command::Site(Site::Free { name, hosts }) => site::free(&home()?, &name, &hosts).await,
        Command::Token(command) => token::token(&home()?, command).await,
        Command::Shell(args) => return shell::shell(&home()?, args).await,
        Command::Logs(args) => logs::logs(&home()?, args).await,
        Command::Image(Image::Load(args)) => image::load(&home()?, args).await,
        Command::Artifacts(Artifacts::Import { folder }) => artifacts::import(&home()?, folder),
        Command::Artifacts(Artifacts::Fetch { versions }) => {
            artifacts::fetch(&home()?, &versions).await
        }
        Command::Artifacts(Artifacts::Add { version, mirror }) => {
            artifacts::add(&home()?, &version, &mirror).await
        }
    };
    done.map(|()| ExitCode::SUCCESS)
}
