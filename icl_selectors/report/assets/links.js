// The overview: its links open their section, and its box finds a task.

function unfold(hash) {
  const section = document.getElementById(hash.slice(1));
  if (section) section.open = true;
  return section;
}

// A click leaves the scrolling to the browser, which first notes the place that Back returns to.
for (const link of document.querySelectorAll("a[href^='#']")) link.addEventListener("click", () => unfold(link.hash));
for (const event of ["hashchange", "load"]) addEventListener(event, () => unfold(location.hash)?.scrollIntoView());

document.querySelector("[name=task]")?.addEventListener("input", ({ target }) => {
  const rows = [...document.querySelectorAll("#overview .lines tr")];
  const search = target.value.trim().toLowerCase();
  for (const row of rows) row.hidden = !row.cells[0].textContent.toLowerCase().includes(search);
  document.querySelector(".tally").hidden = search !== "";
  document.querySelector("#overview .nothing").hidden = rows.some((row) => !row.hidden);
});

// The keyboard's focus stays clear of the header and of the names, which stick to the table's edges.
const box = document.querySelector("#overview .scroll");
if (box) {
  const header = box.querySelector("thead");
  new ResizeObserver(() => {
    box.style.scrollPaddingTop = box.matches(".tall") ? `${header.offsetHeight + 4}px` : "";
    box.style.scrollPaddingLeft = box.matches(".tall") ? "" : `${header.querySelector(".name").offsetWidth}px`;
  }).observe(header);
}
