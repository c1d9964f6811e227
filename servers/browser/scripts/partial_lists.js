// Finds the lists among `elements` that say they have more items than are in the page, as a virtual list does.
// Returns each one's items, in the order of their positions, and a notice that says so.
elements => {
  const LISTS = "ul, ol, :is([role=list], [role=listbox], [role=tree], [role=group], [role=feed], [role=menu])";
  const positionOf = item => parseInt(item.getAttribute("aria-posinset")) || 0;
  const sized = elements.filter(each => each.matches("[aria-setsize]:not([role=row], [role=radio], [role=tab])"));
  const lists = [];
  for (const inList of Map.groupBy(sized, each => each.parentElement?.closest(LISTS)).values()) {
    const sets = Map.groupBy(inList, each => `${each.ariaLevel} ${each.ariaSetSize}`);
    for (const items of sets.values()) {
      const total = parseInt(items[0].ariaSetSize);
      if (!(total < 0 || total > items.length)) continue;
      const isOrdered = sets.size === 1 && items.every(positionOf);
      if (isOrdered) items.sort((a, b) => positionOf(a) - positionOf(b));
      const first = positionOf(items[0]), last = positionOf(items.at(-1));
      const whole = total < 0 ? "an unknown number" : total;
      const isRun = isOrdered && last - first + 1 === items.length;
      const part = isRun ? `items ${first}-${last} of ${whole}` : `${items.length} of ${whole} items`;
      const notice = `[The page holds only ${part}. For the rest, scroll with an item's ref or turn the page.]`;
      lists.push({items, isOrdered, notice});
    }
  }
  return lists;
}
