# Queries over sales(id, shop, price, qty, tax) and shops(shop, city, size).
#   out:   for each column of the result, the columns whose wrong values reach it
#   rows:  the columns whose wrong values reach all of the result
#   needs: further columns that it can't run without
# A column listed nowhere must let the query continue. `shop` is that of sales. DuckDB confirms its own cases.
duckdb:
  # Select lists
  - {sql: "select price * qty as total, id from sales", out: {total: price qty, id: id}}
  - {sql: "from sales select id where price > 2", out: {id: id}, rows: price}
  - {sql: "select a: price + 1, a * 2 as b, qty from sales", out: {a: price, b: price, qty: qty}}
  - {sql: "select qty as price, price as p from sales", out: {price: qty, p: price}}
  - {sql: 'select "PRICE" as "A b", Sales.Qty from "Sales"', out: {A b: price, qty: qty}}
  - {sql: "select count(*) as n, count(s.*) as m, count(distinct qty) as d from sales s", out: {n: "", m: "", d: qty}}
  - {sql: "select hash(s) as h, 1 as one from (select id, tax from sales) s", out: {h: id tax, one: ""}}
  - {sql: "select st.a as a from (select {'a': price} as st, qty from sales)", out: {a: price}, needs: qty}
  - {sql: "select list_transform([price], lambda tax: tax + qty) as l from sales", out: {l: price qty}}
  - {sql: "select [tax + 1 for tax in [price] if tax > id] as l from sales", out: {l: price id}}
  - {sql: "select [tax + 1 for tax in [tax]] as l from sales", out: {l: tax}}
  - {sql: "select (price + 1).abs() as a, s.qty.abs().add(tax) as b from sales s", out: {a: price, b: qty tax}}
  - {sql: "select coalesce(j -> 'a', '0') as a from (select to_json({'a': price}) as j from sales)", out: {a: price}}
  - sql: select date_trunc(u, date '2020-05-05') as d from (select if(price > 2, 'year', 'day') as u from sales)
    out: {d: price}
  - {sql: "select #3 as a from sales", out: {a: price}, needs: id shop}
  # Stars
  - {sql: "select * exclude (id, shop, tax) from sales", out: {price: price, qty: qty}, needs: id shop tax}
  - {sql: "select * replace (city + 1 as size) from shops", out: {shop: shops.shop, city: city, size: city}, needs: size}
  - {sql: "select * rename (city as size, size as city) from shops", out: {shop: shops.shop, size: city, city: size}}
  - {sql: "select columns('^(pr|q)') from sales", out: {price: price, qty: qty}}
  - {sql: "select min(columns(['id', 'tax'])) from sales", out: {id: id, tax: tax}}
  - {sql: "select * like 'p%' from sales", out: {price: price}}
  - {sql: "select coalesce(*columns(['price', 'qty'])) as c from sales", out: {c: price qty}}
  - {sql: "select id from sales where columns('price|qty') > 1", out: {id: id}, rows: price qty}
  # The name shop_1 lasts only while both columns do, so Sentinel ties it to both.
  - {sql: "select shop_1 as s from (select * from sales, shops)", out: {s: shop shops.shop}}
  # Clauses
  - {sql: "select qty + 1 as z from sales where z > 2", out: {z: qty}, rows: qty}
  - {sql: "select shop, sum(price) filter (where qty > 2) as p from sales group by all", out: {p: price qty}, rows: shop}
  - {sql: "select shop, product(tax) as t, list(qty) as l from sales group by all", out: {t: tax, l: qty}, rows: shop}
  - {sql: "select sum(price) as p from sales group by grouping sets ((shop), (qty))", out: {p: price}, rows: shop qty}
  - {sql: "select sum(qty) as price from sales group by shop having price > 4", out: {price: qty}, rows: shop qty}
  - {sql: "select sum(qty) as price from sales group by shop having sum(price) > 4", out: {price: qty}, rows: shop price}
  - {sql: "select qty as price from sales order by price limit 3", out: {price: qty}, rows: qty}
  - {sql: "select qty, id from sales order by all limit 3", out: {id: id}, rows: qty id}
  - {sql: "select id from sales order by price offset 2", out: {id: id}, rows: price}
  - {sql: "(select id from sales order by price) limit 2", out: {id: id}, rows: price}
  - {sql: "select id from sales order by price", out: {id: id}, needs: price}
  - {sql: "select first(id) as f, count(*) as n from (from sales order by price)", out: {f: id price, n: ""}}
  - {sql: "select distinct on (shop) id from sales order by price", out: {id: id}, rows: shop price}
  - {sql: "select id, rank() over (order by price) as r from sales qualify r = 1", out: {id: id}, rows: price}
  - sql: select id, sum(price) over b as s from sales window a as (partition by shop), b as (a order by qty)
    out: {id: id, s: price shop qty}
  # Joins
  - {sql: "select id, city from sales, shops", out: {id: id, city: city}}
  - {sql: "select id from sales natural left join shops", out: {id: id}, rows: shop shops.shop}
  - {sql: "select city from sales full join shops using (shop)", out: {city: city}, rows: shop shops.shop}
  - {sql: "select id from sales asof join shops on price >= size", out: {id: id}, rows: price size}
  - {sql: "select * from (select id, qty from sales) anti join shops on qty = size", out: {id: id}, rows: qty size}
  - {sql: "select id from sales join (shops h join shops g on h.size = g.city) on tax = h.size", out: {id: id}, rows: size city tax}
  - {sql: "select id, m from sales, (select max(size) as m from shops where city > 1)", out: {id: id, m: size city}}
  - {sql: "select id, m from sales, (select price + 1 as m)", out: {id: id, m: price}}
  - {sql: "select id from sales, unnest(range(price)) u(x)", out: {id: id}, rows: price}
  - {sql: "select id, unnest(range(price)) as x from sales", out: {id: id}, rows: price}
  - {sql: "select id, x from sales, (values (price), (qty)) v(x)", out: {id: id, x: price qty}}
  - {sql: "select id from query_table('sales') where price > 2", out: {id: id}, rows: price}
  # A left join repeats rows and removes none, so it leaves the groups of the left side alone
  - {sql: "select id, count(*) as n from sales left join shops on qty = city group by 1", out: {id: id, n: qty city}, rows: id}
  - {sql: "select id, count(*) as n from sales left join shops on qty = city group by 1 having count(*) > 1", out: {id: id, n: ""}, rows: id qty city}
  - {sql: "select size, count(*) as n from sales left join shops on qty = city group by 1", out: {size: size qty city, n: qty city}, rows: size qty city}
  # A left join to a side that is unique by construction
  - {sql: "select id, n from sales left join (select city, max(size) as n from shops group by 1) on qty = city", out: {id: id, n: qty city size}}
  - {sql: "select id, city from sales left join (select distinct city from shops) on qty = city and tax > 1", out: {id: id, city: qty city tax}}
  - sql: select id, size from sales left join (from shops qualify row_number() over (partition by city order by size) = 1) h on qty = h.city
    out: {id: id, size: qty city size}
  - {sql: "select id from sales left join (select city, size from shops group by all) on qty = city", out: {id: id}, rows: qty city size}
  - {sql: "select id from sales left join (select distinct city from shops) on qty = city or tax = city", out: {id: id}, rows: qty city tax}
  - {sql: "select id from sales left join (select city from shops group by rollup (city)) on qty = city", out: {id: id}, rows: qty city}
  - {sql: "select id from sales join (select distinct city from shops) on qty = city", out: {id: id}, rows: qty city}
  # Subqueries and CTEs
  - {sql: "select id, exists (select city from shops where size = price) as f from sales", out: {id: id, f: size price}, needs: city}
  - {sql: "select id from sales where (price, qty) in (select size, city from shops)", out: {id: id}, rows: price qty size city}
  - {sql: "select array(select size from shops order by city) as a from sales", out: {a: size city}}
  - {sql: "with t(a, b) as (select price, qty, tax from sales) select a, tax from t", out: {a: price, tax: tax}, needs: qty}
  - {sql: "with u as (select tax from sales) select id from sales", out: {id: id}}
  - {sql: "with sales as (select price as id from sales) select id from main.sales", out: {id: id}}
  - sql: >
      with recursive r(a, b, c, n) as (select price, qty, tax, 0 from sales union all select b, c, a, n + 1 from r where n < 3)
      select a from r
    out: {a: price qty tax}
  - {sql: "select id from sales where exists (select distinct city from shops order by city limit 1)", out: {id: id}, needs: city}
  - {sql: "select id from sales where exists (select distinct city from shops offset 3)", out: {id: id}, rows: city}
  # Set operations
  - {sql: "select id, qty, tax from sales union all select * from shops", out: {id: id shops.shop, qty: qty city, tax: tax size}}
  - {sql: "select id as a from sales union all by name select city as b, size as a from shops", out: {a: id size, b: city}}
  - {sql: "select id from sales intersect all select size from shops", out: {id: id}, rows: id size}
  - {sql: "select id as a, qty from sales union all select size, city from shops order by a limit 3", out: {qty: qty city}, rows: id size}
  # Pivots
  - sql: pivot sales on shop in (1, 2) using sum(price) as p, max(tax) as t group by qty
    out: {1_p: shop price, 2_t: shop tax}
    rows: qty
  - {sql: "from sales pivot (sum(price) for shop in (1 as a))", out: {a: price shop}, rows: id qty tax}
  - {sql: "select id, v from (unpivot sales on price, qty into name k value v)", out: {id: id}, rows: price qty}
  - {sql: "select id, k, v from sales unpivot include nulls (v for k in (price, qty))", out: {id: id, k: "", v: price qty}}

postgres:
  - {sql: "select id, (s).price as p from sales s", out: {id: id, p: price}}
  - {sql: "select (s).* from shops s", out: {shop: shops.shop, city: city, size: size}}
  - {sql: "select row_to_json(s) as j, s.to_json as k from shops s", out: {j: shops.shop city size, k: shops.shop city size}}
  - {sql: "select id, generate_series(1, price) as g from sales", out: {id: id}, rows: price}
  - {sql: "select id from sales cross join lateral jsonb_each(to_jsonb(price)) e", out: {id: id}, rows: price}
  - {sql: "select id from sales, rows from (generate_series(1, price), generate_series(1, qty)) r", out: {id: id}, rows: price qty}
  - {sql: "select date_part(u, now()) as d from (select price::text as u from sales) t", out: {d: price}}
  - {sql: "select date_bin('1 day', now(), t) as d from (select current_date + price as t from sales) t", out: {d: price}}
  - {sql: "select sum(price), shop from sales group by shop order by sum limit 2", out: {shop: shop}, rows: shop price}
  - {sql: 'select qty as "Price" from sales order by price limit 2', out: {price: qty}, rows: price}
  - {sql: "select price::text from sales order by id fetch first 2 rows with ties", out: {price: price}, rows: id}
  - {sql: "select percentile_cont(0.5) within group (order by qty) as b from sales", out: {b: qty}}
  - {sql: "with u as (select tax from sales) select id from public.sales", out: {id: id}, needs: tax}
  - sql: select 1 as a, 2 as b, 3 as c union all select * from (select id, shop from sales) s join (select shop, city from shops) h using (shop)
    out: {b: id, c: city}
    rows: shop shops.shop

snowflake:
  - {sql: 'select "ID", Price from db.public.SALES', out: {id: id, price: price}}
  - {sql: "select * exclude shop rename city as town from shops", out: {town: city, size: size}, needs: shops.shop city}
  - {sql: "select * replace (city * 2 as size) from shops", out: {shop: shops.shop, city: city, size: city}, needs: size}
  - {sql: "select * ilike '%ric%' from sales", out: {price: price}}
  - {sql: "select price:a.b::int as a, qty['k'] as b from sales", out: {a: price, b: qty}}
  - {sql: "select object_construct(*) as o, hash(h.*) as h from shops h", out: {o: shops.shop city size, h: shops.shop city size}}
  - {sql: "select {* exclude (shop)} as o from shops", out: {o: city size}, needs: shops.shop}
  - {sql: "select count(h.*) as n, count(*) as m from shops h", out: {n: shops.shop city size, m: ""}}
  - {sql: "select id, f.value::int as v from sales, lateral flatten(input => price) f", out: {id: id}, rows: price}
  - {sql: "select id, qty + 1 as k from sales join shops on k = size", out: {id: id}, rows: qty size}
  - {sql: "select id, price as p from sales, lateral flatten(input => p) f", out: {id: id}, rows: price}
  - {sql: "select id, value from sales, table(split_to_table(qty, ','))", out: {id: id}, rows: qty}
  - {sql: "select seq4() as n, id from sales, table(generator(rowcount => 3))", out: {n: "", id: id}}
  - {sql: "select $2 as a, identifier('size') as b from identifier('shops')", out: {a: city, b: size}, needs: shops.shop}
  - {sql: "select dateadd(day, price, current_date) as d, last_day(qty, month) as l from sales", out: {d: price, l: qty}}
  - {sql: "select top 3 id from sales order by price", out: {id: id}, rows: price}
  - {sql: "select id from sales minus select size from shops", out: {id: id}, rows: id size}
  - {sql: "select listagg(id) within group (order by tax) as l from sales group by all", out: {l: id tax}}
  - {sql: "select id, city from sales asof join shops match_condition (price >= size)", out: {id: id, city: city price size}}
  - {sql: "select id from sales start with qty = 1 connect by tax = prior id", out: {id: id}, rows: qty tax id}
  - {sql: "select * from shops pivot (sum(size) for city in (1, 2)) p (s, a, b)", out: {a: size city}, rows: shops.shop}
  - {sql: "select * from shops pivot (sum(size) for city in (any order by city))", out: {"'x'": size city}, rows: shops.shop}
  - {sql: "select id, v from sales unpivot (v for k in (price, qty))", out: {id: id}, rows: price qty}
  - {sql: "with r as (select id, price as n from sales union all select id, n + 1 from r where n < 4) select id from r", out: {id: id}, rows: price}
  - sql: select * from shops match_recognize (order by city measures count(*) as n pattern (a+) define a as size > 1)
    out: {n: ""}
    rows: shops.shop city size
