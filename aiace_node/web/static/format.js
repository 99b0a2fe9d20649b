// DICOM values and times, as people read them.

export function personName(dicomName) {
  const spellings = dicomName.split("=").map((spelling) => {
    const [family, ...given] = spelling.split("^");
    return [family, given.join(" ").trim()].filter(Boolean).join(", ");
  });
  return spellings.filter(Boolean).join("=") || "(no name)";
}

export const dicomDate = (date) => date.replace(/^(\d{4})(\d\d)(\d\d)$/, "$1-$2-$3");

export function moment(isoTime) {
  const time = new Date(isoTime);
  const today = time.toDateString() === new Date().toDateString();
  const day = today ? "Today" : time.toLocaleDateString([], { dateStyle: "medium" });
  return `${day}, ${time.toLocaleTimeString([], { timeStyle: "short" })}`;
}

export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

export const rgb = (color, opacity = 1) => `rgb(${color.join(" ")} / ${opacity})`;
