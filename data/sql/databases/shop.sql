-- Model-written. The people and firms in it are made up.

CREATE TABLE customers (
    id INTEGER PRIMARY KEY,
    name TEXT,
    city TEXT,
    tier TEXT,
    joined_year INTEGER
);
INSERT INTO customers VALUES
    (1, 'Ada Moss', 'Leeds', 'GOLD', 2019),
    (2, 'Ben Ortiz', 'York', 'BASIC', 2022),
    (3, 'Chen Wu', 'Leeds', 'SILVER', 2021),
    (4, 'Dara Kelly', 'Bath', 'GOLD', 2016),
    (5, 'Eli Novak', 'Hull', 'BASIC', 2023),
    (6, 'Fay Singh', 'York', 'SILVER', 2020),
    (7, 'Gus Berg', 'Leeds', 'BASIC', 2022),
    (8, 'Hana Sato', 'Bath', 'BASIC', 2018),
    (9, 'Ivo Lima', 'Leeds', 'GOLD', 2021),
    (10, 'Jo Adler', 'York', 'BASIC', 2024),
    (11, 'Kit Diallo', 'Derby', 'SILVER', 2017);

CREATE TABLE products (
    id INTEGER PRIMARY KEY,
    title TEXT,
    category TEXT,
    price REAL,
    stock INTEGER
);
INSERT INTO products VALUES
    (1, 'Kettle', 'kitchen', 34.5, 12),
    (2, 'Chef Knife', 'kitchen', 58, 0),
    (3, 'Teapot', 'kitchen', 22, 31),
    (4, 'Whisk', 'kitchen', 6.5, 44),
    (5, 'Desk Lamp', 'office', 41, 7),
    (6, 'Notebook', 'office', 4.25, 120),
    (7, 'Stapler', 'office', 9, 0),
    (8, 'Trowel', 'garden', 12.75, 18),
    (9, 'Hose Reel', 'garden', 64, 3),
    (10, 'Bath Towel', 'bathroom', 17, 26);

CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    customer_id INTEGER REFERENCES customers(id),
    placed_on TEXT,
    status TEXT
);
INSERT INTO orders VALUES
    (1, 2, '2024-02-09', 'shipped'),
    (2, 5, '2024-08-16', 'canceled'),
    (3, 4, '2024-04-04', 'pending'),
    (4, 1, '2024-07-14', 'pending'),
    (5, 8, '2024-01-23', 'pending'),
    (6, 3, '2024-04-19', 'shipped'),
    (7, 8, '2024-01-01', 'shipped'),
    (8, 7, '2024-01-13', 'canceled'),
    (9, 3, '2024-07-24', 'shipped'),
    (10, 5, '2024-08-16', 'pending'),
    (11, 3, '2024-04-22', 'shipped'),
    (12, 8, '2024-05-01', 'pending'),
    (13, 8, '2024-09-21', 'shipped'),
    (14, 3, '2024-12-28', 'shipped'),
    (15, 2, '2024-06-24', 'canceled'),
    (16, 5, '2024-07-17', 'canceled'),
    (17, 3, '2024-05-19', 'pending'),
    (18, 8, '2024-09-13', 'pending'),
    (19, 8, '2024-08-08', 'canceled'),
    (20, 8, '2024-07-22', 'shipped'),
    (21, 4, '2024-12-25', 'canceled'),
    (22, 8, '2024-02-15', 'canceled'),
    (23, 5, '2024-03-17', 'pending');

CREATE TABLE order_items (
    order_id INTEGER REFERENCES orders(id),
    product_id INTEGER REFERENCES products(id),
    quantity INTEGER
);
INSERT INTO order_items VALUES
    (1, 6, 1),
    (1, 9, 4),
    (2, 5, 6),
    (3, 2, 2),
    (3, 3, 1),
    (3, 5, 2),
    (4, 8, 5),
    (5, 4, 3),
    (5, 6, 6),
    (6, 8, 6),
    (7, 4, 4),
    (8, 9, 3),
    (9, 8, 4),
    (10, 3, 1),
    (10, 8, 5),
    (11, 5, 1),
    (11, 9, 2),
    (12, 3, 1),
    (13, 1, 6),
    (13, 8, 1),
    (14, 1, 4),
    (15, 5, 2),
    (16, 2, 5),
    (16, 8, 2),
    (17, 1, 2),
    (17, 5, 2),
    (18, 3, 3),
    (18, 6, 6),
    (19, 6, 3),
    (19, 9, 4),
    (20, 1, 4),
    (20, 2, 3),
    (20, 3, 4),
    (21, 5, 1),
    (22, 4, 4),
    (22, 5, 1),
    (23, 1, 4);
