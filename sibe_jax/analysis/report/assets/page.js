// The page is whole without this. It swaps the map's picture for the zoomable plot, after the first paint.
const byId = (id) => document.getElementById(id);

async function showMap() {
  const library = document.createElement("script");
  library.textContent = byId("library").textContent;
  document.head.append(library);
  await Bokeh.embed.embed_item(JSON.parse(byId("plot").textContent), "zoomable");
  const part = (name) => Bokeh.documents[0].get_model_by_name(name);
  const apply = () => {
    const colouring = document.querySelector("[name=colouring]:checked").value;
    for (const name of ["archetype", "belief"]) part(name).visible = name === colouring;
    byId("map").dataset.colouring = colouring;
    const chosen = byId("highlight").value;
    const archetypes = Array.from(part("points").data.archetype, String);
    part("points").selected.indices = archetypes.flatMap((each, row) => (each === chosen ? [row] : []));
  };
  byId("controls").addEventListener("change", apply);
  apply();
  byId("map").classList.add("live");
}

addEventListener("load", () => requestAnimationFrame(() => setTimeout(showMap, 50)));
