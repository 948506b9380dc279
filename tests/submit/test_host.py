from mlperf_submit.probe.host import describe_host, notes
from tests.support.project import write


def test_a_host_with_two_sockets_and_two_threads_a_core(tmp_path):
    files = {
        "proc/cpuinfo": "processor\t: 0\nmodel name\t: Intel(R) Xeon(R) Platinum 8480+",
        "etc/os-release": 'NAME="X"\nPRETTY_NAME="Red Hat Enterprise Linux 9.6 (Plow)"',
        "sys/block/loop0/size": 10**12,
        "sys/class/net/lo/type": 772,
    }
    for cpu in range(12):
        topology = f"sys/devices/system/cpu/cpu{cpu}/topology"
        files[f"{topology}/physical_package_id"] = cpu % 2
        files[f"{topology}/thread_siblings_list"] = f"{cpu % 6},{cpu % 6 + 6}"
    for drive in ("nvme0n1", "nvme1n1", "sda"):
        files |= {f"sys/block/{drive}/size": 10**12 // 512, f"sys/block/{drive}/device/x": ""}
    for port in "01":
        files |= {f"sys/class/net/eth{port}/type": 1, f"sys/class/net/eth{port}/speed": 25000}
        files[f"pci/0000:3b:00.{port}/x"] = ""
    write(tmp_path, files)
    for port in "01":
        (tmp_path / f"sys/class/net/eth{port}/device").symlink_to(
            tmp_path / f"pci/0000:3b:00.{port}"
        )

    fields = describe_host(tmp_path)
    assert fields.pop("operating_system").startswith("Red Hat Enterprise Linux 9.6 (Plow), Linux ")
    assert fields.pop("host_memory_capacity").endswith(" GB")
    assert fields == {
        "number_of_nodes": "1",
        "host_processor_model_name": "Intel(R) Xeon(R) Platinum 8480+",
        "host_processors_per_node": "2",
        "host_processor_core_count": "3",
        "host_storage_capacity": "3000 GB",
        "host_storage_type": "2x NVMe SSD, 1x SSD",
        "host_networking": "2x 25 Gb/s Ethernet port",
        "host_network_card_count": "1",
    }


def test_what_cannot_be_read_is_left_out(tmp_path):
    assert set(describe_host(tmp_path)) == {"number_of_nodes", "host_memory_capacity"}


def test_memory_modules_come_from_udev_and_empty_slots_do_not_count(tmp_path):
    module = {"SIZE": 64 << 30, "TYPE": "DDR5", "SPEED_MTS": 5600, "CONFIGURED_SPEED_MTS": 4800}
    slots = [*[module] * 16, {"PRESENT": 0, "TYPE": "Unknown"}, {"SIZE": 0}]
    lines = (f"E:MEMORY_DEVICE_{n}_{k}={v}" for n, s in enumerate(slots) for k, v in s.items())
    write(tmp_path, {"run/udev/data/+dmi:id": "\n".join(lines)})
    fields = describe_host(tmp_path)
    assert fields["host_memory_configuration"] == "16x 64 GB DDR5 4800 MT/s"
    assert fields["host_memory_capacity"] == "1024 GB"


def test_a_grace_host_has_a_name_and_not_its_gpus_memory(tmp_path):
    whole = int(describe_host(tmp_path)["host_memory_capacity"].split()[0])
    files = {"proc/cpuinfo": "CPU implementer\t: 0x41\nCPU part\t: 0xd4f"}
    for node, processors in enumerate(("0-71", "")):
        files[f"sys/devices/system/node/node{node}/cpulist"] = processors
        files[f"sys/devices/system/node/node{node}/meminfo"] = f"Node 1 MemTotal: {1 << 20} kB"
    write(tmp_path, files)
    fields = describe_host(tmp_path)
    assert fields["host_processor_model_name"] == "Arm Neoverse V2"
    assert fields["host_memory_capacity"] == f"{whole - 1} GB"


def test_a_virtual_machine_says_so(tmp_path):
    firmware = {"sys_vendor": "Amazon EC2", "product_name": "p5.48xlarge"}
    write(tmp_path, {f"sys/class/dmi/id/{name}": text for name, text in firmware.items()})
    write(tmp_path, {"proc/cpuinfo": "cpu MHz\t: 2649.998\nflags\t: fpu"})
    assert list(notes(tmp_path)) == ["Server: Amazon EC2 p5.48xlarge."]
    assert "host_processor_frequency" not in describe_host(tmp_path)
    write(tmp_path, {"proc/cpuinfo": "cpu MHz\t: 2649.998\nflags\t: fpu hypervisor"})
    assert list(notes(tmp_path)) == ["Virtual machine: Amazon EC2 p5.48xlarge."]
    assert describe_host(tmp_path)["host_processor_frequency"] == "2.6 GHz"
