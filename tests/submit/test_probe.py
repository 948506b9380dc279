from types import SimpleNamespace

import pynvml
import pytest

from mlperf_submit.errors import BadInput, NotReady
from mlperf_submit.probe import devices, nvml
from mlperf_submit.probe.description import describe, probe_hardware
from mlperf_submit.probe.host import describe_host
from mlperf_submit.runs import Devices


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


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


def raising(code):
    def call(*_):
        raise pynvml.NVMLError(code)

    return call


@pytest.fixture
def four_h100s(project, monkeypatch):
    calls = {
        "Init": lambda: None,
        "Shutdown": lambda: None,
        "DeviceGetCount": lambda: 4,
        "DeviceGetHandleByIndex": lambda index: index,
        "DeviceGetName": lambda _: "NVIDIA H100 80GB HBM3",
        "DeviceGetMemoryInfo": lambda _: SimpleNamespace(total=81559 << 20),
        "DeviceGetMaxPcieLinkGeneration": raising(pynvml.NVML_ERROR_NOT_SUPPORTED),
        "SystemGetDriverVersion": lambda: "580.1",
    }
    for name, call in calls.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", call)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    project.engine["kind"] = "local"
    return project


def test_only_the_gpus_that_the_engine_uses_are_counted(four_h100s):
    four_h100s.benchmark["vllm"] = {"tensor-parallel-size": 2}
    system = four_h100s.load()
    chosen = devices.choose_devices(system)
    assert chosen == Devices("nvidia", ("0", "1"))
    fields = describe(system, probe_hardware(chosen), {"vLLM": "1.2"})
    assert fields["accelerators_per_node"] == "2"
    assert fields["accelerator_model_name"] == "NVIDIA H100 80GB HBM3"
    assert fields["other_software_stack"] == "vLLM 1.2, NVIDIA driver 580.1"
    assert (
        fields["accelerator_host_interconnect"] == fields["accelerator_memory_configuration"] == ""
    )


def test_the_shell_can_choose_the_gpus_and_the_file_outranks_it(four_h100s, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,2")
    assert devices.choose_devices(four_h100s.load()).ids == ("3",)
    four_h100s.engine["gpus"] = [1]
    assert devices.choose_devices(four_h100s.load()).ids == ("1",)
    four_h100s.engine["gpus"] = []
    assert devices.choose_devices(four_h100s.load()) == Devices()


@pytest.mark.parametrize(("gpus", "words"), [([4], "has 4 GPU"), ([0, 1], "use 1 GPU.*given 2")])
def test_gpus_that_do_not_fit_are_refused(four_h100s, gpus, words):
    four_h100s.engine["gpus"] = gpus
    with pytest.raises(BadInput, match=words):
        devices.choose_devices(four_h100s.load())


def test_an_endpoints_gpus_are_not_guessed(four_h100s):
    four_h100s.engine.update(kind="endpoint", urls=["http://127.0.0.1:1"], same_host=True)
    hardware = probe_hardware(devices.choose_devices(four_h100s.load()))
    assert "accelerators_per_node" not in hardware.fields


def test_a_broken_driver_is_an_error_and_not_no_gpu(monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlInit", raising(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH))
    with pytest.raises(NotReady, match="version mismatch"):
        nvml.count()


def test_amd_gpus_are_found_in_sysfs(project, monkeypatch):
    write(project.root, {"kfd/0/gpu_id": 0, "kfd/1/gpu_id": 28851})
    monkeypatch.setattr(nvml, "count", lambda: 0)
    monkeypatch.setattr(devices, "_KFD_NODES", project.root / "kfd")
    monkeypatch.delenv("HIP_VISIBLE_DEVICES", raising=False)
    assert devices.choose_devices(project.load()) == Devices("amd", ("0",))
