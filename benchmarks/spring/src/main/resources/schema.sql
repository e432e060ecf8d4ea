CREATE TABLE IF NOT EXISTS skipped_customer (id bigint, record text NOT NULL, error text NOT NULL);
