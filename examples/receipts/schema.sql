CREATE TABLE receipts (
    id bigint PRIMARY KEY,
    note text,
    -- An address that the provider can reach.
    photo_url text,
    scan bytea
);

-- The scan is a PDF of one page that says "Corner Cafe" and "Total 12.50".
INSERT INTO receipts (id, note, scan) VALUES
    (1, 'Lunch with a customer', decode('
        JVBERi0xLjQKMSAwIG9iago8PC9UeXBlL0NhdGFsb2cvUGFnZXMgMiAwIFI+PgplbmRvYmoKMiAwIG9iago8PC9UeXBlL1BhZ2Vz
        L0tpZHNbMyAwIFJdL0NvdW50IDE+PgplbmRvYmoKMyAwIG9iago8PC9UeXBlL1BhZ2UvUGFyZW50IDIgMCBSL01lZGlhQm94WzAg
        MCAyMDAgMTAwXS9Db250ZW50cyA0IDAgUi9SZXNvdXJjZXM8PC9Gb250PDwvRjE8PC9UeXBlL0ZvbnQvU3VidHlwZS9UeXBlMS9C
        YXNlRm9udC9IZWx2ZXRpY2E+Pj4+Pj4+PgplbmRvYmoKNCAwIG9iago8PC9MZW5ndGggNjc+PgpzdHJlYW0KQlQgL0YxIDE0IFRm
        IDIwIDYwIFRkIChDb3JuZXIgQ2FmZSkgVGogMCAtMzAgVGQgKFRvdGFsIDEyLjUwKSBUaiBFVAplbmRzdHJlYW0KZW5kb2JqCnhy
        ZWYKMCA1CjAwMDAwMDAwMDAgNjU1MzUgZiAKMDAwMDAwMDAwOSAwMDAwMCBuIAowMDAwMDAwMDU0IDAwMDAwIG4gCjAwMDAwMDAx
        MDUgMDAwMDAgbiAKMDAwMDAwMDI1OCAwMDAwMCBuIAp0cmFpbGVyCjw8L1NpemUgNS9Sb290IDEgMCBSPj4Kc3RhcnR4cmVmCjM3
        MwolJUVPRgo=', 'base64')),
    (2, 'A taxi for 18.00. The receipt is lost', NULL);
