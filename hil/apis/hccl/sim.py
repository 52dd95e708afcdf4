"""A simulated toolkit: a compiler that knows the calls of an operator definition, and an op_build."""

import json
import re
from collections.abc import Mapping
from typing import Any

from hil.apis.hccl.binding import RUNTIME_TYPE
from hil.bench.api import Api
from hil.bench.simulated import ROOT, SimBench
from hil.sim.headers import Headers
from hil.sim.process import SimProcess

_BY_NAME, _BY_INDEX = "NnopbaseSetHcclServerTypeBySocName", "NnopbaseSetHcclServerTypeList"
_ASSERTION = re.compile(r"static_assert\(static_cast<uint32_t>\(HcclServerType::(\w+)\) == (\d+)")
_SETTING = re.compile(r'MC2\(\)\.HcclServerType\(HcclServerType::(\w+)(?:, (?:nullptr|"([^"]*)"))?\)')


class Toolkit:
    def enumerators(self) -> dict[str, int]:
        return {"AICPU": 0, "AICORE": 1, "CCU": 2, "MAX": 3}

    def compile(self, process: SimProcess, arguments: list[str]) -> int:
        """The library that it writes is the operator's description."""
        source, values = (process.read_file(arguments[0]) or b"").decode(), self.enumerators()
        unknown = set(re.findall(r"HcclServerType::(\w+)", source)) - set(values)
        if wrong := unknown or [name for name, value in _ASSERTION.findall(source) if values[name] != int(value)]:
            process.complain(f"{arguments[0]}: error: {', '.join(wrong)}: undeclared, or a static assertion failed")
            return 1
        operator = {
            "name": re.findall(r"OP_ADD\((\w+)\)", source)[0],
            "socs": re.findall(r'AddConfig\("([^"]*)"', source),
            "attributes": dict(re.findall(r'Attr\("(\w+)"\).*\.(\w+)\(\);', source)),
            "groups": re.findall(r'HcclGroup\("(\w+)"', source),
            "settings": _SETTING.findall(source),
        }
        return int(not process.write_file(arguments[arguments.index("-o") + 1], json.dumps(operator).encode()))

    def settings(self, calls: list[list[str]]) -> dict[str, str]:
        """By SoC, with the global one under the empty name. A later call replaces an earlier one."""
        return {soc: kind for kind, soc in calls}

    def type_of(self, settings: dict[str, str], soc: str) -> str:
        return settings.get(soc) or settings.get("") or "MAX"

    def runtime_name(self, kind: str) -> str:
        return RUNTIME_TYPE + {"AICORE": "MTE", "MAX": "END"}.get(kind, kind)

    def soc_order(self, socs: list[str]) -> list[str]:
        return sorted(socs)

    def groups_are_strings(self, operator: dict[str, Any]) -> bool:
        return all(operator["attributes"].get(group) == "String" for group in operator["groups"])

    def warn(self, process: SimProcess, name: str) -> None:
        if process.environment.get("ASCEND_SLOG_PRINT_TO_STDOUT") == "1":
            process.print(f"[WARNING] {name}: none of the MC2 SOC names is one of the operator's")

    def hand_over(self) -> str:
        arguments = "(e, hcclServerTypeList)"
        return f"void entry(void *e) {{ if ({_BY_NAME}) {_BY_NAME}{arguments}; else {_BY_INDEX}{arguments}; }}"

    def op_build(self, process: SimProcess, arguments: list[str]) -> int:
        operator = json.loads(process.read_file(arguments[0]) or b"{}")
        if not self.groups_are_strings(operator):
            process.complain("error: a group must be String attr name")
            return 1
        socs, settings = self.soc_order(operator["socs"]), self.settings(operator["settings"])
        lines = [f"const char *socNameList[] = {{{', '.join(map(json.dumps, socs))}}};"]
        if settings:
            kinds = [self.type_of(settings, soc) for soc in socs]
            if set(kinds) == {"MAX"}:
                self.warn(process, operator["name"])
            first, *others = map(self.runtime_name, self.enumerators())
            lines += [
                f"enum NnopbaseHcclServerType {{ {first} = 0, {', '.join(others)} }};",
                f"NnopbaseHcclServerType hcclServerTypeList[] = {{{','.join(map(self.runtime_name, kinds))}}};",
                *(
                    f"void {name}(void *e, NnopbaseHcclServerType *hcclServerTypeList);"
                    for name in (_BY_NAME, _BY_INDEX)
                ),
                self.hand_over(),
            ]
        name = re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", operator["name"]).lower()
        return int(not process.write_file(f"{arguments[1]}/aclnn_{name}.cpp", "\n".join(lines).encode()))

    def project_script(self) -> bytes:
        return b"def _build_mc2_ctx():\n    pass\n"


def simulate(api: Api, settings: Mapping[str, int]) -> SimBench:
    toolkit = Toolkit()
    own = {
        "cann": f"{ROOT}/cann",
        "cxx": f"{ROOT}/cann/bin/c++",
        "project": None if settings["hccl_least_bench"] else f"{ROOT}/project",
    }
    tree: dict[str, bytes | str] = {
        "cann/bin/c++": "cann-c++",
        "cann/tools/opbuild/op_build": "op_build",
        "project/cmake/util/ascendc_impl_build.py": toolkit.project_script(),
    }
    return SimBench(
        api,
        Headers().abi,
        lambda _: None,
        tools={"cann-c++": toolkit.compile, "op_build": toolkit.op_build},
        tree=tree,
        settings=own,
    )
