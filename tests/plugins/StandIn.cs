// Stands in for the parts of ESAPI and WPF that the Eclipse script uses, as their public references
// describe them. It reads a scenario, talks to the test through lines of text, and prints each write.

using System;
using System.Collections.Generic;
using System.Globalization;
using System.IO;
using System.Linq;
using System.Runtime.Serialization.Json;
using VMS.TPS.Common.Model.API;
using VMS.TPS.Common.Model.Types;

namespace System.Windows
{
    public enum MessageBoxButton { OK, OKCancel }
    public enum MessageBoxResult { OK, Cancel }

    public static class MessageBox
    {
        public static MessageBoxResult Show(string text, string title, MessageBoxButton buttons = MessageBoxButton.OK)
        {
            Console.WriteLine((buttons == MessageBoxButton.OK ? "tell\t" : "ask\t") + text.Replace("\n", " "));
            return buttons == MessageBoxButton.OK ? MessageBoxResult.OK : StandIn.Obey();
        }
    }
}

// In the script's own namespace, so that it is found before the one that starts a browser.
namespace Aiace
{
    static class Process { public static void Start(string url) { Console.WriteLine("open\t" + url); } }
}

namespace System.Windows.Media
{
    public struct Color
    {
        public byte R, G, B;
        public static Color FromRgb(byte r, byte g, byte b) { return new Color { R = r, G = g, B = b }; }
    }
}

namespace VMS.TPS.Common.Model.Types
{
    public struct VVector
    {
        public double x, y, z;
        public VVector(double x, double y, double z) { this.x = x; this.y = y; this.z = z; }
    }
}

namespace VMS.TPS.Common.Model.API
{
    public class ESAPIScriptAttribute : Attribute { public bool IsWriteable; }
    public class User { public string Id; }
    public class Series { public string UID; }
    public class Image { public Series Series; public string FOR; public VVector Origin, ZDirection; public double ZRes; public int ZSize; }
    public class ScriptContext { public Patient Patient; public StructureSet StructureSet; public User CurrentUser; }

    public class Patient
    {
        public string Id;
        internal static bool Modifying;
        public bool CanModifyData() { return true; }

        public void BeginModifications()
        {
            var mark = Attribute.GetCustomAttribute(typeof(Script).Assembly, typeof(ESAPIScriptAttribute));
            Modifying = ((ESAPIScriptAttribute)mark).IsWriteable;
        }
    }

    public class StructureSet
    {
        internal List<Structure> All = new List<Structure>();
        public Image Image;
        public IEnumerable<Structure> Structures { get { return All; } }
        public bool CanAddStructure(string dicomType, string id) { return id.Length <= 16; }

        public Structure AddStructure(string dicomType, string id)
        {
            All.Add(new Structure { Id = id, DicomType = dicomType });
            return All.Last();
        }
    }

    public class Structure
    {
        internal List<Tuple<int, VVector[]>> Loops = new List<Tuple<int, VVector[]>>();
        internal bool Locked;
        public string Id, DicomType;
        public bool IsApproved;
        public System.Windows.Media.Color Color;
        public bool IsEmpty { get { return Loops.Count == 0; } }

        public bool CanEditSegmentVolume(out string reason)
        {
            reason = Locked ? "dose has been calculated" : "";
            return !Locked;
        }

        public VVector[][] GetContoursOnImagePlane(int z)
        {
            return Loops.Where(loop => loop.Item1 == z).Select(loop => loop.Item2).ToArray();
        }

        public void ClearAllContoursOnImagePlane(int z) { Write("clear", new VVector[0], z); }
        public void AddContourOnImagePlane(VVector[] contour, int z) { Write("add", contour, z); }
        public void SubtractContourOnImagePlane(VVector[] contour, int z) { Write("subtract", contour, z); }

        void Write(string how, VVector[] contour, int z)
        {
            if (!Patient.Modifying || IsApproved || Locked) throw new InvalidOperationException(Id);
            var numbers = contour.SelectMany(p => new[] { p.x, p.y }).Select(n => n.ToString("R", CultureInfo.InvariantCulture));
            Console.WriteLine(string.Join("\t", how, Id, z, string.Join(" ", numbers)));
        }
    }
}

public class Scenario { public string patient_id, series_uid, frame_uid, user; public double[] z_mm; public Roi[] rois; }
public class Roi { public string name; public bool approved, locked; public double[][][] loops; }

public static class StandIn
{
    static ScriptContext context;

    public static void Main(string[] arguments)
    {
        // Decimal commas, as on many workstations.
        CultureInfo.DefaultThreadCurrentCulture = new CultureInfo("de-DE");
        var scenario = (Scenario)new DataContractJsonSerializer(typeof(Scenario)).ReadObject(File.OpenRead(arguments[0]));
        double step = scenario.z_mm[1] - scenario.z_mm[0];
        var set = new StructureSet();
        set.Image = new Image
        {
            Series = new Series { UID = scenario.series_uid },
            FOR = scenario.frame_uid,
            Origin = new VVector(0, 0, scenario.z_mm[0]),
            ZDirection = new VVector(0, 0, Math.Sign(step)),
            ZRes = Math.Abs(step),
            ZSize = scenario.z_mm.Length,
        };
        foreach (Roi roi in scenario.rois)
        {
            Structure structure = set.AddStructure("ORGAN", roi.name);
            structure.IsApproved = roi.approved;
            structure.Locked = roi.locked;
            foreach (double[][] loop in roi.loops)
                structure.Loops.Add(Tuple.Create(
                    Array.IndexOf(scenario.z_mm, loop[0][2]), loop.Select(p => new VVector(p[0], p[1], p[2])).ToArray()));
        }
        context = new ScriptContext
        {
            Patient = new Patient { Id = scenario.patient_id },
            StructureSet = set,
            CurrentUser = new User { Id = scenario.user },
        };
        new VMS.TPS.Script().Execute(context);
    }

    // What happens in Eclipse while the dialog is open, then the button.
    public static System.Windows.MessageBoxResult Obey()
    {
        while (true)
        {
            string[] words = Console.ReadLine().Split('\t');
            if (words[0] == "ok") return System.Windows.MessageBoxResult.OK;
            if (words[0] == "cancel") return System.Windows.MessageBoxResult.Cancel;
            Structure structure = context.StructureSet.All.Find(s => s.Id == words[1]);
            if (words[0] == "approve") structure.IsApproved = true;
            if (words[0] == "lock") structure.Locked = true;
            if (words[0] == "change") structure.Loops[0].Item2[0].x += 1;
            if (words[0] == "delete") context.StructureSet.All.Remove(structure);
            if (words[0] == "create") context.StructureSet.AddStructure("ORGAN", words[1]);
            if (words[0] == "open_patient") context.Patient.Id = words[1];
        }
    }
}
