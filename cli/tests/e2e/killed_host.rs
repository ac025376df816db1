//! What is left of a host after `kill -9`.

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Deployment, browsers_under, descendants, eventually, is_running};

#[tokio::test]
async fn no_browser_outlives_a_killed_host_and_the_next_one_sweeps_its_folders() {
    for sandbox in ["required", "off"] {
        let mut world =
            Deployment::start(&format!("[host]\nsandbox = '{sandbox}'\nwarm_spare = true")).await;
        let _session = world.open("<h1>Open</h1>").await;
        let two =
            async || Some(browsers_under(world.host.pid)).filter(|browsers| browsers.len() == 2);
        // A stopped browser cannot notice that its pipe has closed.
        for browser in eventually("there was a spare", two).await {
            kill_process(Pid::from_raw(browser as i32).unwrap(), Signal::STOP).unwrap();
        }
        let processes = descendants(world.host.pid);
        let folders = std::fs::read_dir(world.host_home.path().join("host/browsers")).unwrap();
        let folders: Vec<_> = folders.map(|entry| entry.unwrap().path()).collect();
        assert_eq!(folders.len(), 2);

        world.host.kill().await;
        let gone = async || {
            processes
                .iter()
                .all(|(pid, _)| !is_running(*pid))
                .then_some(())
        };
        eventually("every process had ended", gone).await;
        world.restart_host(&world.broker.address.clone()).await;
        assert!(folders.iter().all(|folder| !folder.exists()));
    }
}
