"""Runs the Eclipse script, compiled by mono against StandIn.cs."""

import json
import os
import subprocess
from dataclasses import asdict
from pathlib import Path

import numpy as np

from tests.plugins.scenario import COLUMNS, PLUGINS, ROWS, Outcome, filled, masks_of


class Eclipse:
    def __init__(self, folder, mcs, mono):
        self.folder, self.mono = folder, mono
        self.asked, self.planes_written = [], set()
        sources = PLUGINS / "eclipse" / "Aiace.cs", Path(__file__).with_name("StandIn.cs")
        options = "-langversion:5", "-warnaserror", "-r:System.Runtime.Serialization"
        subprocess.run([mcs, *options, f"-out:{folder}/Aiace.exe", *sources], check=True)

    def run(self, scenario, clinician=None, meanwhile=(), buttons=("ok",)):
        """`clinician(url)` acts before the last of `buttons`, and so does `meanwhile`."""
        settings = json.dumps({"url": scenario.url, "token": scenario.token})
        (self.folder / "Aiace.json").write_text(settings, encoding="utf-8-sig")
        (self.folder / "scenario.json").write_text(json.dumps(asdict(scenario)))
        self.asked, self.planes_written = [], set()
        message, written, buttons = None, {}, list(buttons)
        with subprocess.Popen(
            [self.mono, self.folder / "Aiace.exe", self.folder / "scenario.json"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            env=os.environ | {"LC_ALL": "C.UTF-8"},
        ) as process:
            for line in process.stdout:
                kind, *words = line.rstrip("\n").split("\t")
                if kind == "tell":
                    message = words[0]
                elif kind == "open":
                    url = words[0]
                elif kind == "ask":
                    self.asked.append(words[0])
                    if len(buttons) == 1:
                        clinician(url)
                        process.stdin.writelines("\t".join(event) + "\n" for event in meanwhile)
                    print(buttons.pop(0), file=process.stdin, flush=True)
                else:
                    self._write(scenario, written, kind, *words)
        assert process.returncode == 0
        drawn = {n: {z: m for z, m in masks.items() if m.any()} for n, masks in written.items()}
        return Outcome(message, drawn)

    def _write(self, scenario, written, how, name, plane, numbers):
        """Eclipse knows no nesting: adding is a union, so a hole must be subtracted."""
        before = [loop for roi in scenario.rois if roi.name == name for loop in roi.loops]
        masks = written.setdefault(name, masks_of(before))
        z = scenario.z_mm[int(plane)]
        self.planes_written.add((name, z))
        if how == "clear":
            masks[z] = np.zeros((ROWS, COLUMNS), bool)
        else:
            masks[z][filled(np.array(numbers.split(), float).reshape(-1, 2))] = how == "add"
