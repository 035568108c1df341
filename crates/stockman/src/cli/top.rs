//! The list of commands, and the arguments of those that belong to no group.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use stockman_api::Cidr;

use super::{
    access::{Access, Kubeconfig, Shell},
    common::{Confirm, Data, Namespace, Recursion, WaitLimit},
    life_cycle::{Backup, Detach, Hibernation, Restore, Rotate, Upgrade},
    objects::{Act, Adopt, Apply, Convert, Delete, Get, Plan, Scale, Selection, Why},
    site_init::SiteInit,
    tenants::{Listen, Token},
    upkeep::{Console, Doctor, Monitoring, OperatorsOidc, Remote},
};

/// A managed Kubernetes service for your own infrastructure.
#[derive(Parser)]
#[command(name = "stockman", version)]
pub struct Cli {
    /// Where all state is kept [default: ~/.local/share/stockman]
    #[arg(
        long,
        global = true,
        env = "STOCKMAN_HOME",
        value_name = "DIR",
        help_heading = "Folders"
    )]
    pub home: Option<PathBuf>,
    /// Where downloads are kept, for all of your homes [default: ~/.cache/stockman]
    #[arg(
        long,
        global = true,
        env = "STOCKMAN_CACHE",
        value_name = "DIR",
        help_heading = "Folders"
    )]
    pub cache: Option<PathBuf>,
    /// Reach the fleet with this file from `kubeconfig --admin`, and need no home. For `serve`, use that cluster as the store
    #[arg(long, global = true, value_name = "FILE", help_heading = "From another host")]
    pub kubeconfig: Option<PathBuf>,
    /// One of that file's contexts [default: its current one]
    #[arg(long, global = true, value_name = "NAME", help_heading = "From another host")]
    pub context: Option<String>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start the manager and a cluster, and wait until it is ready. Safe to repeat
    Up(Up),
    /// Run the manager in the foreground
    Serve(Serve),
    /// Stop the manager and its store. Clusters keep running
    Stop,
    /// Delete every cluster, then stop and remove everything
    Down(Confirm),
    /// Show the manager, its clusters and their pools
    Status(Status),
    /// Print a link that signs a browser in to the web console
    Console(Console),
    /// Check this host and the fleet, and say what to fix
    Doctor(Doctor),
    /// Create, update and prune objects from files, or carry out a saved plan
    Apply(Apply),
    /// Show how applying files would change each field and each machine. Exits with 3 if anything would change
    Plan(Plan),
    /// Say what an object is waiting for, down to the root cause, and what to do
    Why(Why),
    /// Pause a pool's rollouts and repairs, or a template's rollout
    Pause(Selection),
    /// Resume a paused pool or template
    Resume(Act),
    /// Give a pool its previous machine type, root volume, subnet, zones and first-boot settings, or a template its previous revision
    Undo(Act),
    /// Drain and reboot a machine, or each of a pool's in turn
    Reboot(Act),
    /// Replace a machine, or all of a pool's, within the pool's budget
    Replace(Act),
    /// Take over the servers of Machines that another controller made. Shows a plan, and asks
    Adopt(Adopt),
    /// Upgrade a cluster's control plane and then its pools, or list what is possible
    Upgrade(Upgrade),
    /// Stop all of a cluster's machines, and keep its data, addresses and credentials
    Hibernate(Hibernation),
    /// Start a hibernated cluster. A schedule puts it to sleep again at its next time
    Wake(Hibernation),
    /// Give a cluster or the manager new authorities and keys, routinely or after a leak
    Rotate(Rotate),
    /// Hand a cluster and its keys to its owner. It keeps running, and Stockman stops managing it
    Detach(Detach),
    /// On a machine of a detached cluster: renew its certificates for a year
    Renew,
    /// Backups of clusters and of the store
    #[command(subcommand)]
    Backup(Backup),
    /// Bring back a cluster, or the store, from a backup
    #[command(subcommand)]
    Restore(Restore),
    /// Print ResourceClasses, claims and pods of resource.k8s.io/v1alpha2 in today's API
    Convert(Convert),
    /// List or print objects
    Get(Get),
    /// Resize a pool, a machine set or a cluster's control plane
    Scale(Scale),
    /// Delete objects. Nodes are drained first, unless their cluster is deleted too
    Delete(Delete),
    /// Print a personal kubeconfig for a cluster, or for the store
    Kubeconfig(Kubeconfig),
    /// The kubeconfigs, tokens and sign-ins that work
    #[command(subcommand)]
    Access(Access),
    /// Print the log of one of a machine's components
    Logs(Logs),
    /// Run a shell or a command as root on a machine, through its agent. It is audited
    Shell(Shell),
    /// Infrastructure accounts
    #[command(subcommand)]
    Site(Site),
    /// Bearer tokens for the SECA and GKE On-Prem APIs
    #[command(subcommand)]
    Token(Token),
    /// Container images
    #[command(subcommand)]
    Image(Image),
    /// The programs that Stockman runs
    #[command(subcommand)]
    Artifacts(Artifacts),
    /// Print the script with which a shell completes commands
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    Man { folder: PathBuf },
    /// Run on a machine, and keep its components running
    #[command(hide = true)]
    Agent,
    /// The part of `up` that needs root
    #[command(hide = true)]
    Launch(NewHome),
}

/// These are fixed when a home is first used.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "For a new home")]
pub struct NewHome {
    /// The manager's port [default: a free one]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    pub port: Option<u16>,
    /// The addresses of local machines, a /16 to a /22 [default: a free /20]
    #[arg(long, value_name = "CIDR")]
    pub network: Option<Cidr>,
}

#[derive(Args)]
pub struct Up {
    /// Apply this file, folder or `-`. Without it, a home with no cluster gets one named demo
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub recursion: Recursion,
    /// Create no cluster
    #[arg(long, conflicts_with = "files")]
    pub empty: bool,
    /// Where the demo runs. `libvirt` also makes a Site of that name, for virtual machines on this host
    #[arg(long, default_value = "local")]
    pub provider: String,
    /// For a new libvirt Site: the URL of a cloud image [default: Debian 13's]
    #[arg(long, value_name = "URL")]
    pub image: Option<String>,
    #[command(flatten)]
    pub wait_limit: WaitLimit,
    #[command(flatten)]
    pub new_home: NewHome,
}

#[derive(Args)]
pub struct Serve {
    /// Its own pod in stockman-system, to label while it leads. There are then no Sites at first
    #[arg(long, value_name = "NAME", requires = "kubeconfig")]
    pub pod: Option<String>,
    #[arg(long, hide = true)]
    pub detached: bool,
    #[command(flatten)]
    pub monitoring: Monitoring,
    #[command(flatten)]
    pub public: Listen,
    #[command(flatten)]
    pub remote: Remote,
    #[command(flatten)]
    pub oidc: OperatorsOidc,
    #[command(flatten)]
    pub new_home: NewHome,
}

#[derive(Args)]
pub struct Status {
    #[arg(short, long)]
    pub output: Option<Data>,
}

#[derive(Args)]
pub struct Logs {
    pub machine: String,
    /// Also containerd, kubelet, kube-proxy, etcd, kube-apiserver, kube-controller-manager, kube-scheduler, audit or first-boot
    #[arg(default_value = "agent")]
    pub component: String,
    /// Keep printing as the log grows
    #[arg(short, long)]
    pub follow: bool,
    /// How many of the last lines to print
    #[arg(long, default_value_t = 200, value_name = "LINES")]
    pub tail: usize,
    #[command(flatten)]
    pub namespace: Namespace,
}

#[derive(Subcommand)]
pub enum Site {
    /// Write a Site from the vendor's usual configuration and what the account has. Needs no manager
    Init(Box<SiteInit>),
    /// Test a Site's credentials, quotas, images and networks. Only --boot makes a machine
    Check {
        name: String,
        /// Also make one machine, see it enrol, and remove it
        #[arg(long)]
        boot: bool,
        #[arg(short, long)]
        output: Option<Data>,
    },
    /// Let any tenant take bare-metal hosts that you have reinstalled. `site check` shows whose they were
    Free {
        name: String,
        #[arg(required = true, value_name = "HOST")]
        hosts: Vec<String>,
    },
}

#[derive(Subcommand)]
pub enum Image {
    /// Put an archive's images on every node of a cluster, now and later
    Load(ImageLoad),
}

#[derive(Args)]
pub struct ImageLoad {
    /// An OCI archive, or the output of `docker save`
    pub archive: PathBuf,
    /// Needed only where there are several
    #[arg(long)]
    pub cluster: Option<String>,
    #[command(flatten)]
    pub namespace: Namespace,
    #[command(flatten)]
    pub wait_limit: WaitLimit,
}

#[derive(Subcommand)]
pub enum Artifacts {
    /// Download and verify the catalogue's programs. After this, nothing needs a network
    Fetch {
        /// Only these releases, like 1.34 [default: every one that can be reached]
        #[arg(value_name = "VERSION")]
        versions: Vec<String>,
    },
    /// Put a Kubernetes release into this home's catalogue, with its published checksum, and fetch it
    Add {
        /// Like 1.37 for its newest patch, or 1.37.1
        version: String,
        /// A server that has the releases under the same names
        #[arg(long, value_name = "URL", default_value = stockman_artifacts::RELEASES_URL)]
        mirror: reqwest::Url,
    },
    /// Verify the programs of an offline bundle, and copy them into the cache
    Import {
        /// The bundle's `programs` folder
        folder: PathBuf,
    },
}
