#include "generate/general_text.h"

#include "data/sample_source.h"
#include "storage/qmatrix.h"

const char ptq_general_text[] =
    "def load_orders(path: str, since=None) -> list[dict]:\n"
    "    \"\"\"Read the orders in a CSV file, newest first.\n\n"
    "    Args:\n"
    "        path: the file to open.\n"
    "        since: skip anything older than this date.\n"
    "    \"\"\"\n"
    "    orders = []\n"
    "    with open(path, encoding=\"utf-8\") as file:\n"
    "        for number, row in enumerate(csv.DictReader(file), start=1):\n"
    "            try:\n"
    "                row[\"total\"] = float(row[\"price\"]) * int(row[\"count\"])\n"
    "            except (KeyError, ValueError) as error:\n"
    "                raise RuntimeError(f\"line {number}: {error!r}\") from None\n"
    "            # Cancelled orders stay in the file, but don't count.\n"
    "            if row.get(\"status\") != \"cancelled\" and (since is None or row[\"date\"] >= "
    "since):\n"
    "                orders.append(row)\n"
    "    return sorted(orders, key=lambda order: order[\"date\"], reverse=True)\n\n"
    "\n"
    "class Cache(object):\n"
    "    def __init__(self, limit=128):\n"
    "        self._items, self.limit = {}, limit\n\n"
    "    def put(self, key, value):\n"
    "        while len(self._items) >= self.limit:\n"
    "            del self._items[next(iter(self._items))]\n"
    "        self._items[key] = value\n\n"
    "#include <stdio.h>\n\n"
    "static int find(const struct node *list, const char *name, size_t *place)\n"
    "{\n"
    "\tfor (size_t i = 0; list != NULL; list = list->next, i++) {\n"
    "\t\tif (strcmp(list->name, name) == 0) {\n"
    "\t\t\t*place = i; /* counted from zero */\n"
    "\t\t\treturn 1;\n"
    "\t\t}\n"
    "\t}\n"
    "\treturn -1;\n"
    "}\n\n"
    "export async function fetchUser(id) {\n"
    "  const response = await fetch(`/api/v2/users/${id}?fields=name,email`);\n"
    "  if (!response.ok) throw new Error(\"Request failed: \" + response.status);\n"
    "  const { name, roles = [] } = await response.json();\n"
    "  return <div className=\"user-card\">{roles.map((role) => <span "
    "key={role}>{name}</span>)}</div>;\n"
    "}\n\n"
    "SELECT c.city, COUNT(*) AS visits FROM customers c JOIN visits v ON v.customer_id = c.id "
    "GROUP BY c.city LIMIT 10;\n"
    "{\"id\": 4071, \"active\": true, \"tags\": [\"red\", \"large\"], \"owner\": null}\n\n"
    "User: Hi! My sourdough keeps coming out flat and I can't work out why. Any ideas?\n"
    "Assistant: Sure, I'd be glad to help! Here are the most likely causes:\n\n"
    "1. **A weak starter.** It should double within 4-6 hours of being fed.\n"
    "2. **Over-proofing.** If the dough doesn't spring back when you poke it, it has gone too "
    "far.\n"
    "3. **Too little steam** in the oven.\n\n"
    "Could you tell me how long you let it rise?\n"
    "User: like 14 hours, on the counter lol. is that bad?\?\n"
    "Assistant: That's probably it. Try the fridge instead, and let me know how it goes 😊\n\n"
    "## Example 3\n\n"
    "**Question:** A train covers 180 km in 2.5 hours. How far does it go in 40 minutes?\n"
    "**Answer:** Its speed is $v = \\frac{180}{2.5} = 72$ km/h, so $d = 72 \\times \\frac{2}{3} = "
    "\\boxed{48}$ km.\n"
    "To solve $x^2 - 5x + 6 = 0$, factor it as $(x - 2)(x - 3)$. Therefore $x \\in \\{2, 3\\}$.\n\n"
    "\"You're late,\" she whispered, pulling him inside before he could answer. I didn't dare to "
    "move. Outside, the rain had stopped, and somewhere a dog was barking.\n\n"
    "Le marché ouvre à sept heures, mais il vaut mieux arriver plus tôt. Wir möchten Sie bitten, "
    "die Rechnung bis Freitag zu überweisen. ¿Sabes dónde está la estación más cercana? Вчера весь "
    "день шёл снег, и мы остались дома. "
    "今天天气很好，我们打算下午去公园散步。明日の会議は十時から始まります。\n";

static ptq_status open_extended(ptq_samples *samples, const ptq_samples_spec *spec, ptq_error *err)
{
    const ptq_extension *e = spec->content;

    (void)err;
    samples->state = (void *)e;
    samples->count = ptq_samples_count(e->samples) +
                     ptq_divide_up(e->markers.general.count, e->longest - e->markers.opening.count);
    samples->cut = PTQ_CUT_BATCHES;
    return PTQ_OK;
}

static ptq_status read_extended(const ptq_samples *samples, size_t index, ptq_arena *arena,
                                ptq_tensor *inputs, ptq_error *err)
{
    const ptq_extension *e = samples->state;
    const ptq_tokens *opening = &e->markers.opening, *text = &e->markers.general;
    const size_t given = ptq_samples_count(e->samples),
                 length = text->count / (samples->count - given);

    if (index < given)
        return ptq_samples_read(e->samples, index, arena, inputs, err);
    *inputs = ptq_matrix_tensor(PTQ_I64, 1, opening->count + length);
    PTQ_TRY(ptq_tensor_alloc(inputs, arena, err));
    for (size_t i = 0; i < opening->count; i++)
        ((int64_t *)inputs->data)[i] = opening->items[i].id;
    for (size_t i = 0; i < length; i++)
        ((int64_t *)inputs->data)[opening->count + i] =
            text->items[(index - given) * length + i].id;
    return PTQ_OK;
}

static ptq_sample_place place_in_extended(const ptq_samples *samples, size_t index)
{
    const ptq_extension *e = samples->state;
    const size_t given = ptq_samples_count(e->samples);

    return index < given ? ptq_samples_place(e->samples, index)
                         : ptq_place_of_rows(samples->name, index - given, 1);
}

const ptq_sample_source ptq_extended_source = {
    .open = open_extended, .read = read_extended, .place = place_in_extended};
