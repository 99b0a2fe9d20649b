// AIACE for Eclipse: opens the current structure set in the node's editor, and writes back the
// structures that were edited and accepted there. docs/plugins.md says how to build and approve it.
//
// ESAPI and the node both use DICOM patient millimetres. C# 5, for the compiler in Windows.

using System;
using System.Collections.Generic;
using System.ComponentModel;
using System.Diagnostics;
using System.IO;
using System.Linq;
using System.Net;
using System.Reflection;
using System.Runtime.Serialization;
using System.Runtime.Serialization.Json;
using System.Text;
using System.Windows;
using System.Windows.Media;
using VMS.TPS.Common.Model.API;
using VMS.TPS.Common.Model.Types;

[assembly: AssemblyVersion("1.0.0.0")]
[assembly: ESAPIScript(IsWriteable = true)]

namespace VMS.TPS
{
    public class Script
    {
        public void Execute(ScriptContext context)
        {
            string message;
            try
            {
                message = new Aiace.HandOver(context, new Aiace.Node()).Run();
            }
            catch (Aiace.Stop stop)
            {
                message = "AIACE stopped, and nothing was changed. " + stop.Message;
            }
            MessageBox.Show(message, "AIACE");
        }
    }
}

namespace Aiace
{
    /// <summary>Its message is for the user.</summary>
    class Stop : Exception
    {
        public Stop(string message) : base(message) { }
    }

    class Unreachable : Stop
    {
        public Unreachable(string url, string cause)
            : base("The node at " + url + " cannot be reached: " + cause) { }
    }

    class HandOver
    {
        const double SameSliceMm = 0.1;

        readonly ScriptContext context;
        readonly Node node;

        public HandOver(ScriptContext context, Node node)
        {
            if (context.Patient == null || context.StructureSet == null)
                throw new Stop("Open a patient and a structure set first.");
            this.context = context;
            this.node = node;
        }

        // The structure set's own image: the context's may be a registered one that is on screen.
        Image Image { get { return context.StructureSet.Image; } }

        IEnumerable<Structure> Structures { get { return context.StructureSet.Structures; } }

        public string Run()
        {
            Confirm(node.Call<Scan>("GET", "/series/" + Image.Series.UID));
            // Asked now, so that nobody edits for ten minutes in vain.
            if (!context.Patient.CanModifyData())
                throw new Stop("Eclipse does not let this script modify the patient.");
            context.Patient.BeginModifications();

            var offer = new Offer
            {
                series_uid = Image.Series.UID,
                patient_id = context.Patient.Id,
                frame_of_reference_uid = Image.FOR,
                observer = context.CurrentUser.Id,
                structures = Structures.Where(s => s.DicomType != "MARKER").Select(s => new Offered
                {
                    name = s.Id,
                    color = new int[] { s.Color.R, s.Color.G, s.Color.B },
                    locked = Obstacle(s) != null,
                    contours = Read(s),
                }).ToArray(),
            };
            Decision decision = WaitForDecision(node.Call<Link>("POST", "/handovers", offer));
            if (decision.state != "accepted")
                return "Nothing was changed: the edit was " + decision.state + ". " + decision.reason;
            Confirm(decision);
            if (decision.structures.Length == 0)
                return "Accepted without edits, so nothing was changed.";
            return string.Join("\n", decision.structures.Select(edited => TakeBack(edited, offer)));
        }

        void Confirm(Scan scan)
        {
            string different =
                scan.patient_id != context.Patient.Id.Trim() ? "patient"
                : scan.series_uid != Image.Series.UID ? "CT series"
                : scan.frame_of_reference_uid != Image.FOR ? "frame of reference"
                : null;
            if (different != null)
                throw new Stop("The " + different + " here is not the same as on the node.");
        }

        // A dialog, since Eclipse is frozen while a script runs and there must be a way out.
        Decision WaitForDecision(Link link)
        {
            string path = "/handovers/" + link.id;
            try
            {
                Process.Start(node.Url + link.path);
            }
            catch (Win32Exception error)
            {
                throw new Stop("No web browser could be opened: " + error.Message);
            }
            string prompt = "Edit the structures in the browser and accept them there. Then press OK.";
            while (MessageBox.Show(prompt, "AIACE", MessageBoxButton.OKCancel) == MessageBoxResult.OK)
            {
                try
                {
                    var decision = node.Call<Decision>("GET", path);
                    if (decision.state != "open") return decision;
                    prompt = "They have not been accepted yet. Accept them in the browser, then press OK.";
                }
                catch (Unreachable trouble)
                {
                    prompt = trouble.Message + "\nPress OK to try again.";
                }
            }
            node.Call<object>("DELETE", path);
            throw new Stop("The edit was cancelled.");
        }

        string TakeBack(Edited edited, Offer offer)
        {
            Structure structure = Structures.FirstOrDefault(
                s => string.Equals(s.Id, edited.name, StringComparison.OrdinalIgnoreCase));
            Offered sent = offer.structures.FirstOrDefault(s => s.name == edited.name);
            string obstacle;
            if (edited.contours.Any(contour => PlaneAt(contour.z) < 0))
                obstacle = "it has contours off the planes of this image";
            else if (edited.added)
                obstacle = structure == null && context.StructureSet.CanAddStructure("ORGAN", edited.name)
                    ? null : "Eclipse cannot add a structure of that name";
            else if (structure == null || sent == null)
                obstacle = "it has been deleted or renamed meanwhile";
            else
                obstacle = Obstacle(structure) ?? (SameVertices(Read(structure), sent.contours)
                    ? null : "it has been changed in Eclipse meanwhile");
            if (obstacle != null) return edited.name + ": NOT written, because " + obstacle + ".";

            if (edited.added)
            {
                structure = context.StructureSet.AddStructure("ORGAN", edited.name);
                structure.Color = Color.FromRgb(
                    (byte)edited.color[0], (byte)edited.color[1], (byte)edited.color[2]);
            }
            Write(structure, edited.contours);
            return edited.name + ": written. Review it, then save.";
        }

        static string Obstacle(Structure structure)
        {
            string reason;
            if (structure.IsApproved) return "it is approved";
            return structure.CanEditSegmentVolume(out reason) ? null : "it is locked (" + reason + ")";
        }

        // On a feet-first image the planes count towards smaller z.
        double PlaneZ(int plane)
        {
            return Image.Origin.z + plane * Image.ZRes * Image.ZDirection.z;
        }

        /// <summary>The plane at z, or -1.</summary>
        int PlaneAt(double z)
        {
            int plane = (int)Math.Round((z - Image.Origin.z) / (Image.ZRes * Image.ZDirection.z));
            bool exists = plane >= 0 && plane < Image.ZSize;
            return exists && Math.Abs(PlaneZ(plane) - z) <= SameSliceMm ? plane : -1;
        }

        double[][][] Read(Structure structure)
        {
            return Enumerable.Range(0, Image.ZSize).SelectMany(plane => Read(structure, plane)).ToArray();
        }

        double[][][] Read(Structure structure, int plane)
        {
            if (structure.IsEmpty) return new double[0][][];
            double z = PlaneZ(plane);
            VVector[][] loops = structure.GetContoursOnImagePlane(plane);
            // Writing relies on PlaneZ, so it is held against every contour that Eclipse gives.
            if (loops.Any(loop => loop.Any(point => Math.Abs(point.z - z) > SameSliceMm)))
                throw new Stop("The contours of " + structure.Id + " do not lie on the image's planes.");
            return loops.Select(loop => loop.Select(p => new[] { p.x, p.y, z }).ToArray()).ToArray();
        }

        void Write(Structure structure, Contour[] contours)
        {
            var byPlane = contours.ToLookup(contour => PlaneAt(contour.z));
            // Eclipse resamples what it is given, so planes that nobody edited are left as they are.
            int[] changed = Enumerable.Range(0, Image.ZSize)
                .Where(plane => !SameVertices(Read(structure, plane), byPlane[plane].Select(c => c.points)))
                .ToArray();
            foreach (int plane in changed)
            {
                structure.ClearAllContoursOnImagePlane(plane);
                // They come outermost first, which also rebuilds an island within a hole.
                foreach (Contour contour in byPlane[plane])
                {
                    VVector[] loop = contour.points.Select(p => new VVector(p[0], p[1], p[2])).ToArray();
                    if (contour.hole) structure.SubtractContourOnImagePlane(loop, plane);
                    else structure.AddContourOnImagePlane(loop, plane);
                }
            }
        }

        bool SameVertices(IEnumerable<double[][]> some, IEnumerable<double[][]> others)
        {
            return Vertices(some).SetEquals(Vertices(others));
        }

        HashSet<Tuple<double, double, int>> Vertices(IEnumerable<double[][]> loops)
        {
            return new HashSet<Tuple<double, double, int>>(loops.SelectMany(loop => loop)
                .Select(p => Tuple.Create(Math.Round(p[0], 3), Math.Round(p[1], 3), PlaneAt(p[2]))));
        }
    }

    class Node
    {
        public readonly string Url;
        readonly string token;

        // Kept in a file, so that a new token needs no new approval of the script.
        public Node()
        {
            string folder = Path.GetDirectoryName(Assembly.GetExecutingAssembly().Location);
            string path = Path.Combine(folder, "Aiace.json");
            try
            {
                var settings = Parse<Settings>(File.ReadAllText(path));
                Url = new Uri(settings.url).AbsoluteUri.TrimEnd('/');
                token = settings.token.Trim();
            }
            catch (Exception error)
            {
                throw new Stop(path + " must give the node's url and a token. " + error.Message);
            }
            ServicePointManager.SecurityProtocol |= SecurityProtocolType.Tls12;
        }

        public T Call<T>(string method, string path, object body = null)
        {
            var request = (HttpWebRequest)WebRequest.Create(Url + "/api/v1" + path);
            request.Method = method;
            request.Headers["Authorization"] = "Bearer " + token;
            request.Timeout = 60000;
            request.KeepAlive = false;
            request.AllowAutoRedirect = false;
            // Patients' data does not go through the workstation's web proxy.
            request.Proxy = null;
            try
            {
                if (body != null)
                {
                    request.ContentType = "application/json";
                    using (Stream stream = request.GetRequestStream())
                        new DataContractJsonSerializer(body.GetType()).WriteObject(stream, body);
                }
                return Parse<T>(TextOf(request.GetResponse()));
            }
            catch (WebException error)
            {
                throw Explain(error, path);
            }
            catch (SerializationException)
            {
                throw new Unreachable(Url, "something else answers there.");
            }
        }

        Stop Explain(WebException error, string path)
        {
            var response = error.Response as HttpWebResponse;
            if (response == null || !response.ContentType.StartsWith("application/json"))
                return new Unreachable(Url, error.Message);
            if (response.StatusCode == HttpStatusCode.NotFound && path.StartsWith("/series/"))
                return new Stop("The node does not hold this CT. Send it there, then run this again.");
            if (response.StatusCode == HttpStatusCode.Unauthorized)
                return new Stop("The node does not accept this script's token. Ask for a new one.");
            return new Stop("The node refused: " + Parse<Refusal>(TextOf(response)).detail);
        }

        static string TextOf(WebResponse response)
        {
            using (response)
            using (var reader = new StreamReader(response.GetResponseStream()))
                return reader.ReadToEnd();
        }

        static T Parse<T>(string json)
        {
            using (var stream = new MemoryStream(Encoding.UTF8.GetBytes(json == "" ? "null" : json)))
                return (T)new DataContractJsonSerializer(typeof(T)).ReadObject(stream);
        }
    }

    // The node's JSON. Fields carry its names.

    public class Settings { public string url, token; }

    public class Refusal { public string detail; }

    public class Link { public string id, path; }

    public class Scan { public string series_uid, patient_id, frame_of_reference_uid; }

    public class Offer : Scan { public string observer; public Offered[] structures; }

    public class Offered { public string name; public int[] color; public bool locked; public double[][][] contours; }

    public class Decision : Scan { public string state, reason; public Edited[] structures; }

    public class Edited { public string name; public int[] color; public bool added; public Contour[] contours; }

    public class Contour { public double z; public bool hole; public double[][] points; }
}
