package benchmark;

import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.time.LocalDate;

import org.springframework.batch.infrastructure.item.file.transform.FieldSet;

/** Every mapping is written out, since Spring Batch's reflective ones are slower. */
record Customer(long id, String firstName, String lastName, String email, String gender, String contactNo,
        String country, LocalDate dob) {

    static final String COLUMNS = "id,first_name,last_name,email,gender,contact_no,country,dob";

    static Customer fromFields(FieldSet fields) {
        return new Customer(Long.parseLong(fields.readString(0)), fields.readString(1), fields.readString(2),
                fields.readString(3), fields.readString(4), fields.readString(5), fields.readString(6),
                LocalDate.parse(fields.readString(7)));
    }

    static Customer fromRow(ResultSet row, int number) throws SQLException {
        return new Customer(row.getLong(1), row.getString(2), row.getString(3), row.getString(4), row.getString(5),
                row.getString(6), row.getString(7), row.getObject(8, LocalDate.class));
    }

    void bind(PreparedStatement statement) throws SQLException {
        statement.setLong(1, id);
        statement.setString(2, firstName);
        statement.setString(3, lastName);
        statement.setString(4, email);
        statement.setString(5, gender);
        statement.setString(6, contactNo);
        statement.setString(7, country);
        statement.setObject(8, dob);
    }

    /** Nothing is quoted, which the generated customers never need. */
    String toLine() {
        return id + "," + firstName + "," + lastName + "," + email + "," + gender + "," + contactNo + "," + country
                + "," + dob;
    }
}
