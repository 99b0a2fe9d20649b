"""Runs the RayStation script against a stand-in for `connect`, which counts in centimetres."""

import importlib.util
import sys
from contextlib import nullcontext
from types import SimpleNamespace as Thing

import pytest

from tests.plugins.scenario import PLUGINS, Outcome, masks_of

SCRIPT = PLUGINS / "raystation" / "aiace.py"


def in_cm(point_mm):
    return dict(zip("xyz", (value / 10 for value in point_mm), strict=True))


class Named(dict):
    """RayStation's collections: indexed by name, iterated by item."""

    def __iter__(self):
        return iter(list(self.values()))


class Roi:
    """Both the ROI and its geometry on the one examination."""

    def __init__(self, model, name, loops=None):
        self.model, self.Name, self.OfRoi = model, name, self
        self.Color, self.DerivedRoiExpression = Thing(R=255, G=128, B=0), None
        self.locked = self.touched = self.voxels = False
        self.loops = loops

    @property
    def PrimaryShape(self):
        return None if not self.loops else Thing() if self.voxels else self

    @property
    def Contours(self):
        return self.loops

    @Contours.setter
    def Contours(self, loops):
        self._change()
        self.loops = loops

    def _change(self):
        assert not self.locked
        assert self not in self.model.approved
        self.touched = True

    def HasContours(self):
        return bool(self.loops)

    def IsRoiGeometryEditable(self):
        return not self.locked

    def SetRepresentation(self, *, Representation):
        assert self.loops
        self._change()
        self.voxels = Representation != "Contours"

    def CreateBoxGeometry(self, *, Size, Examination, Center):
        self.Contours, self.voxels = [[Center] * 4], True

    def CreateMarginGeometry(self, *, Examination, SourceRoiName, MarginSettings):
        assert set(MarginSettings.values()) == {"Expand", 0}
        self.Contours, self.voxels = self.model.RegionsOfInterest[SourceRoiName].loops, True

    def DeleteGeometry(self):
        self.Contours = None

    def DeleteRoi(self):
        del self.model.RegionsOfInterest[self.Name]


class PatientModel:
    def __init__(self, rois):
        self.RegionsOfInterest, self.PointsOfInterest, self.approved = Named(), Named(), []
        structure_set = Thing(
            RoiGeometries=self.RegionsOfInterest,
            PoiGeometries=self.PointsOfInterest,
            ApprovedStructureSets=[Thing(ApprovedRoiStructures=self.approved)],
        )
        self.StructureSets = {"CT 1": structure_set}
        for given in rois:
            roi = self.CreateRoi(Name=given.name, Color="#ff8000", Type="Organ")
            roi.loops = [[in_cm(point) for point in loop] for loop in given.loops]
            roi.locked = given.locked
            self.approved += [roi] * given.approved

    def CreateRoi(self, *, Name, Color, Type):
        assert Name not in self.RegionsOfInterest
        self.RegionsOfInterest[Name] = Roi(self, Name)
        return self.RegionsOfInterest[Name]

    def GetUniqueRoiName(self, *, DesiredName):
        return DesiredName

    def place_poi(self, name, point_mm):
        self.PointsOfInterest[name] = Thing(
            OfPoi=Thing(Name=name),
            Point=point_mm and in_cm(point_mm),
            DeleteRoi=lambda: self.PointsOfInterest.pop(name),
        )


class RayStation:
    def run(self, scenario, clinician=None, meanwhile=(), prepare=None, on_pause=None):
        """`clinician(url)` acts in the browser; `prepare(model)` and `on_pause(model)` in here."""
        self.model, self.patient = PatientModel(scenario.rois), Thing(PatientID=scenario.patient_id)
        if prepare:
            prepare(self.model)
        current = {
            "Patient": self.patient,
            "Case": Thing(PatientModel=self.model),
            "Examination": Thing(
                Name="CT 1",
                Series=[Thing(ImportedDicomUID=scenario.series_uid)],
                EquipmentInfo=Thing(FrameOfReference=scenario.frame_uid),
            ),
        }
        messages = []

        def await_user_input(message):
            messages.append(message)
            if on_pause:
                on_pause(self.model)

        def open_browser(url):
            clinician(url)
            for event in meanwhile:
                self._happen(*event)
            return True

        connect = Thing(
            get_current=current.__getitem__,
            await_user_input=await_user_input,
            CompositeAction=nullcontext,
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(sys.modules, "connect", connect)
            patch.setattr("webbrowser.open", open_browser)
            patch.setenv("USERDOMAIN", scenario.user.split("\\")[0])
            patch.setenv("LOGNAME", scenario.user.split("\\")[1])
            spec = importlib.util.spec_from_file_location("raystation_script", SCRIPT)
            spec.loader.exec_module(script := importlib.util.module_from_spec(spec))
            script.NODE_URL, script.TOKEN = scenario.url, scenario.token
            script.main()
        touched = [roi.Name for roi in self.model.RegionsOfInterest if roi.touched]
        return Outcome(messages[-1], {name: masks_of(self.loops_mm(name)) for name in touched})

    def loops_mm(self, name):
        loops = self.model.RegionsOfInterest[name].loops or []
        return [[[10 * point[axis] for axis in "xyz"] for point in loop] for loop in loops]

    def _happen(self, what, name):
        roi = self.model.RegionsOfInterest.get(name)
        match what:
            case "approve":
                self.model.approved.append(roi)
            case "lock":
                roi.locked = True
            case "change":
                roi.loops[0][0]["x"] += 0.1
            case "delete":
                roi.DeleteRoi()
            case "create":
                self.model.CreateRoi(Name=name, Color="Red", Type="Organ")
            case "open_patient":
                self.patient.PatientID = name
