//! Reads devices from a small tree that is laid out as the kernel's.

use super::*;
use crate::testing::{Sketch, cpus};

const ROOT: &str = "devices/pci0000:40";

#[derive(Default)]
struct Tree(Vec<(String, String)>);

impl Tree {
    fn function(&mut self, path: &str, class: &str, files: &[(&str, &str)]) {
        let address = path.rsplit('/').next().unwrap();
        self.0.push((format!("{PCI_DIR}/{address}"), format!("-> ../../../{ROOT}/{path}")));
        let usual = [("class", class), ("numa_node", "1"), ("local_cpulist", "8-15,24-31")];
        self.0.extend(
            usual.iter().chain(files).map(|(name, text)| (format!("sys/{ROOT}/{path}/{name}"), text.to_string())),
        );
    }

    fn link(&mut self, path: &str, which: &str, speed: &str, width: &str) {
        self.0.push((format!("sys/{ROOT}/{path}/{which}_link_speed"), speed.into()));
        self.0.push((format!("sys/{ROOT}/{path}/{which}_link_width"), width.into()));
    }

    fn name(&mut self, link: &str, target: &str) {
        self.0.push((format!("sys/{link}"), format!("-> /sys/{ROOT}/{target}")));
    }

    fn read(self) -> Vec<PciDevice> {
        read(&SysFs::of(self.0), &Sketch::default().topology(), &mut ModelNames::default())
    }
}

fn names(names: &[Text]) -> Vec<&str> {
    names.iter().map(|name| &**name).collect()
}

#[test]
fn a_card_has_its_names_and_its_virtual_functions_and_a_bridge_is_left_out() {
    let mut tree = Tree::default();
    tree.function("0000:40:01.1", "0x060400", &[]);
    tree.function("0000:40:01.1/0000:41:00.0", "0x020000", &[("driver", "-> ../mlx5_core")]);
    tree.function("0000:40:01.1/0000:41:00.2", "0x020000", &[("physfn", "-> ../0000:41:00.0")]);
    tree.name("class/infiniband/mlx5_0", "0000:40:01.1/0000:41:00.0/infiniband/mlx5_0");
    tree.name("class/net/ens1", "0000:40:01.1/0000:41:00.0/net/ens1");
    tree.name("class/net/ens1v0", "0000:40:01.1/0000:41:00.2/net/ens1v0");
    let [card] = &tree.read()[..] else { panic!() };
    assert_eq!((card.kind(), names(&card.names)), (DeviceKind::Nic, vec!["ens1", "mlx5_0"]));
    assert_eq!(
        (card.driver.as_deref(), card.node, &card.cpus),
        (Some("mlx5_core"), Some(NodeId(1)), &Some(cpus("8-15,24-31")))
    );
    assert_eq!(names(&card.virtual_functions[0].names), ["ens1v0"]);
}

#[test]
fn a_multipath_drive_has_its_own_model_and_the_name_of_its_namespace() {
    let mut tree = Tree::default();
    tree.function("0000:42:00.0", "0x010802", &[("nvme/nvme3/model", "Model 7   "), ("numa_node", "-1")]);
    tree.name("class/nvme/nvme3", "0000:42:00.0/nvme/nvme3");
    tree.name("block/nvme1c3n2", "0000:42:00.0/nvme/nvme3/nvme1c3n2");
    let [drive] = &tree.read()[..] else { panic!() };
    assert_eq!(names(&drive.names), ["nvme3", "nvme1n2", "nvme1c3n2"]);
    assert_eq!((drive.model.as_deref(), drive.node), (Some("Model 7"), Some(NodeId(1))));
}

#[test]
fn the_link_above_a_switch_counts_and_that_of_a_suspended_device_is_not_read() {
    let read = |status| {
        let mut tree = Tree::default();
        let path = "0000:40:01.1/0000:41:00.0/0000:42:00.0/0000:43:00.0";
        for (length, class, width) in
            [(12, "0x060400", "8"), (25, "0x060400", "8"), (38, "0x060400", "16"), (51, "0x038000", "16")]
        {
            tree.function(&path[..length], class, &[("power/runtime_status", status)]);
            tree.link(&path[..length], "current", "16.0 GT/s PCIe", width);
            tree.link(&path[..length], "max", "16 GT/s", "16");
        }
        tree.read().remove(0)
    };
    let active = read("active");
    let degraded = active.degraded_link().unwrap();
    assert_eq!(active.links[0].current.to_string(), "Gen4 x16");
    assert_eq!((&*degraded.address, degraded.current), ("0000:41:00.0", LinkMode { mts: 16_000, width: 8 }));
    let suspended = read("suspended");
    assert!(suspended.is_suspended && suspended.links.is_empty());
}
